"""The names of shards, which prove that a set is whole.

S3 cannot rename, and SageMaker would score a marker file. So a folder's shards are
`part-<run>-00007.rec`, and the final one, `part-<run>-00011-last.rec`, is committed after all the
others. A spec, `name@8.gz`, means `name-00000-of-00008.gz` and so on: there the count is the proof.
"""

from __future__ import annotations

import re
import secrets
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sparsewire.errors import DataError, UsageError
from sparsewire.storage.paths import FileInfo, basename, parent

MAX_SHARDS = 1_000_000

# A run starts with a letter, so that another tool's part-20240131-00000.csv is not taken for ours.
_PART = re.compile(
    r"part-([a-f][0-9a-f]{7})-([0-9]{5,})(-last)?(\.[a-z]+(?:\.(?:gz|zlib|bz2|xz|zst))?)"
)
_SPEC = re.compile(r"(.*)@([0-9]+)(\.[^/@]*)?", re.DOTALL)
_COUNTED = re.compile(r"(.*)-([0-9]{5,})-of-([0-9]{5,})(\.[^/]*)?", re.DOTALL)


class Part(NamedTuple):
    run: str
    number: int
    last: bool
    suffix: str


class Spec(NamedTuple):
    base: str
    shards: int
    suffix: str

    def __str__(self) -> str:
        return f"{self.base}@{self.shards}{self.suffix}"

    def uris(self) -> list[str]:
        total = f"{self.shards:05d}"
        return [
            f"{self.base}-{number:0{len(total)}d}-of-{total}{self.suffix}"
            for number in range(self.shards)
        ]


def even_sizes(rows: int, shards: int) -> list[int]:
    return [rows // shards + (number < rows % shards) for number in range(shards)]


def new_run() -> str:
    """A random name for one set of shards."""
    return secrets.choice("abcdef") + secrets.token_hex(4)[:7]


def part_name(run: str, number: int, last: bool, suffix: str, count: int = 0) -> str:
    """Given the `count`, names sort in row order even beyond 100,000 of them."""
    digits = max(5, len(str(count - 1)))
    return f"part-{run}-{number:0{digits}d}{'-last' if last else ''}{suffix}"


def parse_part(uri: str) -> Part | None:
    """What the name of one of our shards says, or None for any other file."""
    match = _PART.fullmatch(basename(uri))
    return match and Part(match[1], int(match[2]), bool(match[3]), match[4])


def parse_spec(uri: str) -> Spec | None:
    """The spec that a path's last component is, or None."""
    match = _SPEC.fullmatch(uri)
    if match is None:
        return None
    if not 1 <= int(match[2]) <= MAX_SHARDS:
        raise UsageError(f"{uri} asks for {match[2]} shards. Give from 1 to {MAX_SHARDS:,}.")
    return Spec(match[1], int(match[2]), match[3] or "")


def spec_of(uri: str) -> Spec | None:
    """The spec that a file such as name-00003-of-00008.gz belongs to, or None."""
    match = _COUNTED.fullmatch(uri)
    return match and Spec(match[1], int(match[3]), match[4] or "")


def could_mix(uri: str, suffix: str) -> bool:
    """Whether another file beside shards with this suffix looks like more of the same data."""
    from sparsewire.formats.registry import format_by_suffix

    return format_by_suffix(uri) == format_by_suffix(suffix)


def check_parts(chosen: Iterable[FileInfo], present: Iterable[FileInfo]) -> None:
    """Refuse chosen shards of two runs in a folder, or of a run that is not all present."""
    runs: dict[str, set[str]] = defaultdict(set)
    for file in chosen:
        if part := parse_part(file.uri):
            runs[parent(file.uri)].add(part.run)
    sets: dict[tuple[str, str], list[Part]] = defaultdict(list)
    for file in present:
        # We write no empty shard, but for a job's JSON Lines part of a task without rows.
        if (part := parse_part(file.uri)) and (file.size or part.suffix == ".jsonl"):
            sets[parent(file.uri), part.run].append(part)
    for folder, names in runs.items():
        fault = (
            f"it holds the shards of {len(names)} runs ({', '.join(sorted(names))})"
            if len(names) > 1
            else _find_fault(sets[folder, min(names)])
        )
        if fault:
            raise DataError(
                f"this is not one whole set of shards: {fault}. If no write is under way, one "
                "was interrupted or files were moved. Write it again with overwrite=True "
                "(--overwrite).",
                folder or ".",
            )


def _find_fault(parts: Sequence[Part]) -> str | None:
    numbers = sorted(part.number for part in parts)
    lasts = [part.number for part in parts if part.last]
    for expected, number in enumerate(numbers):
        if number > expected:
            return f"shard {expected} is missing or empty"
        if number < expected:
            return f"shard {number} is there twice"
    if not lasts:
        return "the last shard is missing or empty"
    return None if lasts == numbers[-1:] else f"there are shards after the last one, {min(lasts)}"


def check_counted(chosen: Iterable[FileInfo], present: Iterable[FileInfo]) -> None:
    """Refuse chosen files named `-00003-of-00008` unless all eight are there, and no others."""
    counts: dict[Spec | None, int] = defaultdict(int)
    for file in present:
        counts[spec_of(file.uri)] += 1
    seen: dict[tuple[str, str], Spec] = {}
    for spec in filter(None, (spec_of(file.uri) for file in chosen)):
        if counts[spec] < spec.shards:
            raise DataError(
                f"only {counts[spec]:,} of its {spec.shards:,} shards are there, so the others are "
                "missing. Write it again, or name the files one by one to read just those.",
                str(spec),
            )
        if (other := seen.setdefault((spec.base, spec.suffix), spec)) != spec:
            raise DataError(f"it is mixed with the shards of {other}. Name one of them.", str(spec))
