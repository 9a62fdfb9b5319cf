from support.gcs import gcs_bucket, gcs_emulator
from support.stores import root

__all__ = ["gcs_bucket", "gcs_emulator", "root"]
