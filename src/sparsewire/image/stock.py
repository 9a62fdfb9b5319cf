"""AWS's own scikit-learn image: where it is, and what it has.

The versions are those of docker/sklearn/1.9-0/uv.lock in aws/deep-learning-containers, and the
accounts those of the SageMaker SDK's image_uri_config/sklearn.json.
"""

from __future__ import annotations

from sparsewire.aws.checks import IMAGE_COMMANDS
from sparsewire.errors import JobError
from sparsewire.storage.aws import dns_suffix

STOCK = "stock"  # in place of an image's URI
PYTHON = "3.12"
GLIBC_MINOR = 34  # Amazon Linux 2023

# The image's libraries that we or a model may need. Any other is bundled, even if the image has it.
LIBRARIES = {
    "blinker": "1.9.0",
    "boto3": "1.43.46",
    "botocore": "1.43.47",
    "click": "8.4.2",
    "flask": "3.1.3",
    "gunicorn": "26.0.0",
    "jinja2": "3.1.6",
    "joblib": "1.5.3",
    "narwhals": "2.24.0",
    "numpy": "2.5.1",
    "packaging": "26.2",
    "pandas": "2.2.3",
    "pip": "26.1.2",
    "protobuf": "3.20.2",
    "psutil": "7.2.2",
    "pyarrow": "25.0.0",
    "python-dateutil": "2.9.0.post0",
    "pytz": "2026.2",
    "pyyaml": "6.0.3",
    "sagemaker-inference": "1.5.5",
    "scikit-learn": "1.9.0",
    "scipy": "1.18.0",
    "setuptools": "80.10.2",
    "six": "1.17.0",
    "threadpoolctl": "3.6.0",
    "tzdata": "2026.3",
    "urllib3": "2.7.0",
    "werkzeug": "3.1.8",
}
# The image's SciPy and pyarrow do not work with NumPy 1, so a model that needs it gets these.
WITH_NUMPY_1 = ("scipy<1.18", "pyarrow<26")

_ACCOUNTS = {
    "af-south-1": "510948584623",
    "ap-east-1": "651117190479",
    "ap-northeast-1": "354813040037",
    "ap-northeast-2": "366743142698",
    "ap-northeast-3": "867004704886",
    "ap-south-1": "720646828776",
    "ap-south-2": "628508329040",
    "ap-southeast-1": "121021644041",
    "ap-southeast-2": "783357654285",
    "ap-southeast-3": "951798379941",
    "ap-southeast-4": "106583098589",
    "ca-central-1": "341280168497",
    "ca-west-1": "190319476487",
    "cn-north-1": "450853457545",
    "cn-northwest-1": "451049120500",
    "eu-central-1": "492215442770",
    "eu-central-2": "680994064768",
    "eu-north-1": "662702820516",
    "eu-south-1": "978288397137",
    "eu-south-2": "104374241257",
    "eu-west-1": "141502667606",
    "eu-west-2": "764974769150",
    "eu-west-3": "659782779980",
    "il-central-1": "898809789911",
    "me-central-1": "272398656194",
    "me-south-1": "801668240914",
    "sa-east-1": "737474898029",
    "us-east-1": "683313688378",
    "us-east-2": "257758044811",
    "us-gov-east-1": "237065988967",
    "us-gov-west-1": "414596584902",
    "us-iso-east-1": "833128469047",
    "us-isob-east-1": "281123927165",
    "us-isof-east-1": "108575199400",
    "us-isof-south-1": "124985052026",
    "us-west-1": "746614075791",
    "us-west-2": "246618743249",
}


class Unsuited(JobError):
    """The stock image cannot run this job."""

    def __str__(self) -> str:
        return (
            f"AWS's stock image cannot run this job: {self.args[0]}\n"
            f"An image of your own can run it. {IMAGE_COMMANDS}"
        )


def image_uri(region: str) -> str:
    if region not in _ACCOUNTS:
        raise Unsuited(f"it is not known to be in {region}.")
    host = f"{_ACCOUNTS[region]}.dkr.ecr.{region}.{dns_suffix(region)}"
    return f"{host}/sagemaker-scikit-learn:1.9-0-cpu-py3"
