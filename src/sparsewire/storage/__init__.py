"""Local, s3:// and gs:// paths, shard sets, compression and atomic writes."""

from sparsewire.storage import aws, shards
from sparsewire.storage.files import (
    atomic_write,
    compression_of,
    copy,
    list_files,
    open_raw,
    open_read,
    read_bytes,
    remove,
    stat,
    write_bytes,
)
from sparsewire.storage.listing import list_inputs
from sparsewire.storage.paths import (
    AlreadyExists,
    Changed,
    Denied,
    FileInfo,
    NotFound,
    StorageError,
    Uri,
    as_uri,
    basename,
    is_remote,
    join,
    split_bucket,
)
