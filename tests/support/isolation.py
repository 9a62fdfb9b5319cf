import os
import sys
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


def local_clusters(home):
    """Variables that keep Spark and Ray on loopback, and quiet."""
    home.mkdir()
    # Without this file Ray asks three clouds' metadata services, even with its statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": str(home),
        "PYSPARK_PYTHON": sys.executable,
        "PYSPARK_SUBMIT_ARGS": "--conf spark.ui.enabled=false pyspark-shell",
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_LOCAL_HOSTNAME": "localhost",
        "RAY_ADDRESS": "local",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this means loopback only
        "RAY_USAGE_STATS_ENABLED": "0",
    }
