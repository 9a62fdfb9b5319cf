"""The wheels that the stock image lacks for a model, fetched by pip and kept for the next job.

We follow the dependencies ourselves. pip would fetch what the image has, too, and would judge
markers such as `python_version < "3.13"` by this machine rather than the image.
"""

from __future__ import annotations

import hashlib
import logging
import subprocess
import sys
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from email import message_from_bytes
from pathlib import Path
from tempfile import TemporaryDirectory

import platformdirs
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from sparsewire.image import stock

logger = logging.getLogger(__name__)

_MARKERS = {
    "os_name": "posix",
    "sys_platform": "linux",
    "platform_system": "Linux",
    "platform_machine": "x86_64",
    "python_version": stock.PYTHON,
    "python_full_version": f"{stock.PYTHON}.0",
    "implementation_version": f"{stock.PYTHON}.0",
}
# pip does not take a glibc to stand for the older ones.
_PLATFORMS = (
    *(f"manylinux_2_{minor}_x86_64" for minor in range(stock.GLIBC_MINOR, 4, -1)),
    "manylinux2014_x86_64",
)
INDEX_OPTIONS = (
    *("-i", "--index-url", "--extra-index-url", "-f", "--find-links", "--trusted-host"),
    *("--no-index", "--pre", "--only-binary"),
)


def gather_wheels(lines: Sequence[str], preferred: Mapping[str, str]) -> list[Path]:
    """The wheels with which the image meets these lines of a requirements file.

    Where they leave a choice, the image's own version comes first, and then the `preferred` one.
    """
    options = [line for line in lines if line.startswith(INDEX_OPTIONS)]
    roots = [parse_requirement(line) for line in lines if line not in options]
    wheels: dict[str, Path] = {}
    # Bounds only ever tighten, so this ends.
    bounds: dict[str, SpecifierSet] = defaultdict(SpecifierSet)
    while True:
        needed: set[str] = set()
        for requirement in _walk_requirements(roots, wheels):
            needed.add(name := canonicalize_name(requirement.name))
            bounds[name] &= requirement.specifier
        versions = stock.LIBRARIES | {name: str(_version(path)) for name, path in wheels.items()}
        unmet = {
            name: _pin_if_allowed(bounds[name], preferred.get(name))
            for name in sorted(needed)
            if name not in versions or not bounds[name].contains(versions[name], prereleases=True)
        }
        if not unmet:
            return [wheels[name] for name in sorted(needed & wheels.keys())]
        if "xgboost" in unmet:
            with suppress(stock.Unsuited):  # old versions have no build without CUDA
                [wheels["xgboost"]] = fetch_wheels(
                    {"xgboost-cpu": unmet["xgboost"]}, options
                ).values()
                del unmet["xgboost"]
        wheels |= fetch_wheels(unmet, options)


def parse_requirement(line: str) -> Requirement:
    try:
        requirement = Requirement(line)
    except InvalidRequirement:
        requirement = None
    if requirement is None or requirement.url:
        raise stock.Unsuited(f"it takes libraries by name and version only, and not {line!r}.")
    return requirement


def _pin_if_allowed(bounds: SpecifierSet, version: str | None) -> SpecifierSet:
    return SpecifierSet(f"=={version}") if version and version in bounds else bounds


def _walk_requirements(
    roots: Iterable[Requirement], wheels: Mapping[str, Path]
) -> Iterator[Requirement]:
    """The requirements that hold on the image, with those of the wheels that they lead to."""
    waiting, seen = [(root, "") for root in roots], set()
    if "numpy" in wheels and _version(wheels["numpy"]).major == 1:
        waiting += [(Requirement(line), "") for line in stock.WITH_NUMPY_1]
    while waiting:
        requirement, within = waiting.pop()
        if requirement.marker and not requirement.marker.evaluate(_MARKERS | {"extra": within}):
            continue
        name = canonicalize_name(requirement.name)
        if name == "sparsewire":  # the bundle has ours, and an index has someone else's
            continue
        yield requirement
        for extra in ("", *requirement.extras):
            if name in wheels and (name, extra) not in seen:
                seen.add((name, extra))
                waiting += [(each, extra) for each in _read_dependencies(wheels[name])]


def _read_dependencies(wheel: Path) -> list[Requirement]:
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if name.endswith(".dist-info/METADATA")]
        own = min(names, key=lambda name: name.count("/"))  # the others are of vendored packages
        lines = message_from_bytes(archive.read(own)).get_all("Requires-Dist", [])
    if wheel.name.startswith("xgboost-"):  # it loads NCCL only to train on several GPUs
        lines = [line for line in lines if not line.startswith("nvidia-")]
    return [parse_requirement(line) for line in lines]


def _version(wheel: Path) -> Version:
    return parse_wheel_filename(wheel.name)[1]


def fetch_wheels(
    wanted: Mapping[str, SpecifierSet], options: Sequence[str] = ()
) -> dict[str, Path]:
    """A wheel for each name, without its dependencies: from the cache, or else through pip."""
    # Another index may have another library of the same name.
    source = hashlib.sha256(repr([_PLATFORMS[0], stock.PYTHON, *options]).encode()).hexdigest()
    cache = platformdirs.user_cache_path("sparsewire") / "wheels" / source[:12]
    cache.mkdir(parents=True, exist_ok=True)
    found = _find_cached(cache, wanted)
    if lacking := {name: bounds for name, bounds in wanted.items() if name not in found}:
        logger.info("Fetching wheels for the stock image: %s.", ", ".join(lacking))
        with TemporaryDirectory(dir=cache) as folder:  # so that the cache has only whole files
            _download([*options, *(f"{name}{bounds}" for name, bounds in lacking.items())], folder)
            for wheel in Path(folder).glob("*.whl"):
                found[parse_wheel_filename(wheel.name)[0]] = wheel.replace(cache / wheel.name)
    return found


def _find_cached(cache: Path, wanted: Mapping[str, SpecifierSet]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for wheel in sorted(cache.glob("*.whl"), key=_version):
        name, version, _, _ = parse_wheel_filename(wheel.name)
        if name in wanted and wanted[name].contains(version, bool(wanted[name].prereleases)):
            found[name] = wheel
    return found


def _download(lines: Sequence[str], folder: str) -> None:
    listing = Path(folder, "requirements.txt")
    listing.write_text("\n".join(lines), "utf-8")
    command = [sys.executable, "-P", "-m", "pip", "download", "--quiet", "--no-input", "--no-deps"]
    command += ["--disable-pip-version-check", "--retries=2", "--only-binary=:all:"]
    command += ["--implementation=cp", f"--python-version={stock.PYTHON}"]
    command += [f"--platform={platform}" for platform in _PLATFORMS]
    command += [f"--dest={folder}", f"--requirement={listing}"]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        said = [line[:300] for line in done.stderr.splitlines() if line.strip()][-3:]
        raise stock.Unsuited(
            f"pip could not fetch a wheel for its Python {stock.PYTHON} on Linux x86-64. Either "
            "there is none, or this machine reaches no package index. pip said:\n  "
            + "\n  ".join(said)
        )
