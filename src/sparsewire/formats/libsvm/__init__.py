"""libsvm text: `lines` parses and writes it, and `reader` reads files of it."""

from sparsewire.formats.libsvm.lines import check_request, decode, encode, is_libsvm, match_columns
from sparsewire.formats.libsvm.reader import (
    check_conversion,
    find_cuts,
    infer,
    read_chunks,
    read_names,
    read_whole,
)

__all__ = [
    "check_conversion",
    "check_request",
    "decode",
    "encode",
    "find_cuts",
    "infer",
    "is_libsvm",
    "match_columns",
    "read_chunks",
    "read_names",
    "read_whole",
]
