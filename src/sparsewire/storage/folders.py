"""Choosing the data files in a folder or a glob: skip READMEs and the like, and repeats."""

from __future__ import annotations

import logging
import os
import re
from collections import Counter
from collections.abc import Sequence

from sparsewire.storage.paths import FileInfo, basename, is_remote

logger = logging.getLogger(__name__)

# What tools and people leave beside data. Manifests are Redshift's, Athena's and S3 Inventory's.
_NOTE = re.compile(
    r"(readme|licen[cs]e|(md5|sha\d+|check)sums?)(\.txt|\.rst)?|notice|changelog"
    r"|.*\.(md|md5|sha1|sha256|sha512|crc|checksum)"
    r"|.*manifest|manifest\.json|[0-9a-f-]{36}-manifest\.csv"
    r"|thumbs\.db|desktop\.ini|nohup\.out|~\$.*\.xls[xm]",
    re.IGNORECASE | re.DOTALL,
)
# Data has such names too, so these are read if another file has the same suffix.
_NOTE_OR_DATA = re.compile(r"(notice|changelog)\.(txt|rst)|.+manifest\.json", re.IGNORECASE)
# After the whole name of another file: XGBoost's and LightGBM's extras, Athena's metadata, an
# index, a job's answers, and an editor's backup.
_SIDECAR = re.compile(
    r"(?:\.(?:weight|group|query|init|position|base_margin|metadata|idx|index|out|bak|orig)|~)\Z"
)


def choose_data_files(files: list[FileInfo]) -> list[FileInfo]:
    uris = {file.uri for file in files}

    def is_note(uri: str) -> bool:
        sidecar = _SIDECAR.search(uri)
        return bool((sidecar and uri[: sidecar.start()] in uris) or _NOTE.fullmatch(basename(uri)))

    suffixes = {uri: os.path.splitext(uri)[1].lower() for uri in uris if not is_note(uri)}
    of_data = {end for uri, end in suffixes.items() if not _NOTE_OR_DATA.fullmatch(basename(uri))}
    notes = [file for file in files if suffixes.get(file.uri) not in of_data]
    if len(notes) < len(files):  # or else they are what was asked for
        files = pass_over(files, notes, "by its name, it holds no rows. To read it, name it")
    return pass_over(files, _find_repeats(files), "a link leads to a file that is read already")


def pass_over(files: list[FileInfo], passed: Sequence[FileInfo], why: str) -> list[FileInfo]:
    if shown := [file.uri for file in passed if file.size]:
        more = f" and {len(shown) - 1:,} more" if shown[1:] else ""
        logger.warning("passing over %s%s: %s", shown[0], more, why)
    dropped = set(passed)
    return [file for file in files if file not in dropped]


def _find_repeats(files: Sequence[FileInfo]) -> list[FileInfo]:
    """Links to files that are listed already. The real path stays, as it may name a partition."""
    etags = Counter(file.etag for file in files)
    alike = [file for file in files if etags[file.etag] > 1 and not is_remote(file.uri)]
    if not alike:
        return []
    top = os.path.commonpath([os.path.abspath(file.uri) for file in alike])
    real_top, real = os.path.realpath(top), {file: os.path.realpath(file.uri) for file in alike}

    def is_linked(file: FileInfo) -> bool:
        return real[file] != real_top + os.path.abspath(file.uri).removeprefix(top)

    first: dict[str, FileInfo] = {}
    return [f for f in sorted(alike, key=is_linked) if first.setdefault(real[f], f) != f]
