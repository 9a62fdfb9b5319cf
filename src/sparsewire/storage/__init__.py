"""Local, s3:// and gs:// paths, shard sets, compression and atomic writes."""

from sparsewire.errors import AlreadyExists, Changed, Denied, NotFound, StorageError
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
    remove_many,
    stat,
    write_bytes,
)
from sparsewire.storage.listing import list_inputs
from sparsewire.storage.paths import FileInfo, Uri, as_uri, basename, is_remote, join, split_bucket
