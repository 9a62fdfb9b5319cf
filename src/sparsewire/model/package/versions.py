"""Which versions are here, and which ones a model from elsewhere needs."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from importlib import metadata

from packaging.version import InvalidVersion, Version

from sparsewire.errors import ModelError

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
OLDEST_PYTHON = (3, 11)
CORE = ("scikit-learn", "numpy", "scipy", "joblib")

# Modules that every image has: the core, what sparsewire needs, and what it stands in for.
IN_EVERY_IMAGE = frozenset(
    {"sklearn", "numpy", "scipy", "joblib", "threadpoolctl", "cloudpickle", "boto3", "botocore"}
    | {"click", "flask", "werkzeug", "google", "psutil", "six", "rich", "orjson", "smart_open"}
    | {"sparsewire", "sparsewire_serve", "sagemaker_inference", "sagemaker_containers"}
)

# The last two are Python 2's names, which pickles of protocol 2 and below still use.
_NOT_PACKAGES = {"", "__main__", "__mp_main__", "__builtin__", "copy_reg"}

# A pickle does not name its SciPy, so an old scikit-learn gets one that is about its own age.
_SCIPY_BELOW = {(1, 2): "1.12", (1, 3): "1.12", (1, 4): "1.14", (1, 5): "1.15", (1, 6): "1.16"}
_FIRST_WITH_NUMPY_2 = (1, 5)
FIRST_WITH_PANDAS_3 = (1, 8)  # an earlier one was fitted with pandas 2's dtypes for text
_LAST_ON_PYTHON_3_11 = (1, 9)

BUILD_AN_IMAGE = "Build an image that matches the model with `sparsewire image build MODEL`"


def installed_version(distribution: str) -> str | None:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(distribution)
    return None


def minor_of(version: str) -> tuple[int, ...]:
    try:
        return Version(version).release[:2]
    except InvalidVersion:
        raise ModelError(f"the model names {version!r} as a version. Save it again.") from None


def same_minor(one: str, other: str) -> bool:
    return minor_of(one) == minor_of(other)


def _version_of_any_build(name: str) -> str | None:
    """xgboost and xgboost-cpu are one library."""
    return installed_version(name.removesuffix("-cpu")) or installed_version(
        f"{name.removesuffix('-cpu')}-cpu"
    )


def is_installed(name: str, version: str) -> bool:
    """Whether the same minor version of this distribution is here."""
    here = _version_of_any_build(name)
    return here is not None and same_minor(version, here)


def find_difference(saved: Mapping[str, str]) -> str | None:
    """Such as "xgboost 3.2.0, but this is 3.0.5". A library that is absent does not count."""
    for name in sorted(saved, key=lambda name: name in CORE[1:]):  # the model's own library first
        here = _version_of_any_build(name)
        if here and not same_minor(saved[name], here):
            return f"{name} {saved[name]}, but this is {here}"
    return None


def find_third_party(modules: Iterable[str]) -> set[str]:
    """The top-level names of those modules that an image has only if it is told to."""
    names = {module.partition(".")[0] for module in modules}
    return names - IN_EVERY_IMAGE - sys.stdlib_module_names - _NOT_PACKAGES


def distributions_of(libraries: Iterable[str]) -> dict[str, list[str]]:
    """The installed distributions behind each module: xgboost may come from xgboost-cpu."""
    found = {name: [name] if installed_version(name) else [] for name in libraries}
    if all(found.values()):
        return found
    providers = metadata.packages_distributions()  # slow: it reads every package's file list
    return {name: own or sorted(set(providers.get(name, ()))) for name, own in found.items()}


def versions_here(distributions: Iterable[str] = ()) -> dict[str, str]:
    found = {name: installed_version(name) for name in sorted({*CORE, *distributions})}
    return {name: version for name, version in found.items() if version}


def bounds_for_sklearn(sklearn: str, numpy_major: int | None) -> tuple[str, list[str]]:
    """The Python, and the bounds on NumPy and SciPy, for a pickle that names only scikit-learn."""
    minor = minor_of(sklearn)
    numpy_major = numpy_major or (1 if minor < _FIRST_WITH_NUMPY_2 else 2)
    bounds = ["numpy<2" if numpy_major == 1 else "numpy>=2"]
    if minor in _SCIPY_BELOW:
        bounds.append(f"scipy<{_SCIPY_BELOW[minor]}")
    return "3.11" if minor <= _LAST_ON_PYTHON_3_11 else "3.12", bounds


def prefer_cpu_build(lines: Sequence[str]) -> tuple[str, ...]:
    """XGBoost's usual build brings hundreds of MB for GPUs. From 2.1.1 on it has one without."""
    found = [line for line in lines if re.match(r"xgboost\b", line)]
    plain = re.fullmatch(r"xgboost(?:==([\d.]+))?", found[0]) if len(found) == 1 else None
    if plain is None or (plain[1] and Version(plain[1]) < Version("2.1.1")):
        return tuple(lines)
    return tuple(
        line.replace("xgboost", "xgboost-cpu") if line in found else line for line in lines
    )


def list_versions(python: str, versions: Mapping[str, str | None]) -> str:
    named = (f"{name} {version or '(absent)'}" for name, version in sorted(versions.items()))
    return ", ".join([f"Python {python}", *named])
