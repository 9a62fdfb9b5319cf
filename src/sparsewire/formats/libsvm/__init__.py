"""libsvm text: `lines` parses and writes it, and `files` settles and cuts an input."""

from sparsewire.formats.libsvm.files import read_chunks, read_whole, settle
from sparsewire.formats.libsvm.lines import check_request, decode, encode, is_libsvm

__all__ = ["check_request", "decode", "encode", "is_libsvm", "read_chunks", "read_whole", "settle"]
