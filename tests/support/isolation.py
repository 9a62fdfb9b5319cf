import os
from pathlib import Path


def isolate():
    """Keep this process and its children away from real credentials, hosts and telemetry."""
    for name in [
        name for name in os.environ if name.startswith(("AWS_", "SAGEMAKER_", "SPARSEWIRE_"))
    ]:
        del os.environ[name]
    os.environ.update(
        AWS_ACCESS_KEY_ID="testing",
        AWS_SECRET_ACCESS_KEY="testing",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        NO_GCE_CHECK="true",
        SAGEMAKER_USER_CONFIG_OVERRIDE=str(Path(__file__).with_name("sagemaker-config.yaml")),
        SAGEMAKER_SUPPRESS_V2_WARNING="1",
        TF_CPP_MIN_LOG_LEVEL="2",
    )
