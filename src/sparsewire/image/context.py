"""The build context of a model's image, and the tag that follows from it.

The context is the same, byte for byte, from a checkout and from an installed wheel.

The tag ends in a hash of the requirements, the Dockerfile and our source. The pins in
container/requirements.txt give way where the model needs another version.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from sparsewire.errors import ModelError, SparsewireError
from sparsewire.model.package.manifest import ModelInfo
from sparsewire.model.package.versions import minor_of

MODEL_REQUIREMENTS = "container/model-requirements.txt"
OLDEST_SKLEARN = (1, 2)

_PROJECT_FILES = ("Dockerfile", "container/requirements.txt", "pyproject.toml", "setup.py")
# The wheel cannot be built without these, but a change in them is no reason for a new image.
_PROSE = ("LICENSE", "README.md")
_PACKAGES = {"sparsewire": "src", "sparsewire_serve": "serve"}
_SOURCE_SUFFIXES = (".py", ".pyi", ".pyx", ".pxd", ".h", ".typed")
_CARRIED = Path(__file__).parent / "project-files"  # setup.py puts them there


def base_image(info: ModelInfo) -> str:
    """The official Python image, from AWS's mirror: Docker Hub throttles CodeBuild's addresses."""
    return f"public.ecr.aws/docker/library/python:{info.python}-slim"


def build_context(info: ModelInfo) -> dict[str, bytes]:
    """Every file of the context, by its path in there."""
    sklearn = info.versions["scikit-learn"]
    if minor_of(sklearn) < OLDEST_SKLEARN:
        raise ModelError(
            f"the model was saved with scikit-learn {sklearn}, and the oldest that sparsewire "
            f"runs with is {'.'.join(map(str, OLDEST_SKLEARN))}. Train it again with a newer one."
        )
    files = {name: read_project_file(name) for name in (*_PROJECT_FILES, *_PROSE)}
    for name, path in package_files(_SOURCE_SUFFIXES):
        files[f"{_PACKAGES[name.partition('/')[0]]}/{name}"] = path.read_bytes()
    files[MODEL_REQUIREMENTS] = "".join(f"{line}\n" for line in _requirements(info)).encode()
    return dict(sorted(files.items()))


def _requirements(info: ModelInfo) -> list[str]:
    """pyarrow 26 and later fail at import beside NumPy 1, and do not tell pip so."""
    numpy_1 = any(line.startswith(("numpy==1.", "numpy<2")) for line in info.requirements)
    return sorted([*info.requirements, *(["pyarrow<26"] if numpy_1 else [])])


def read_project_file(name: str) -> bytes:
    path = (_CARRIED if _CARRIED.is_dir() else Path(__file__).parents[3]) / name
    if not path.is_file():
        raise SparsewireError(
            f"this installation of sparsewire lacks {name}, which an image needs. "
            "Install it again from a checkout, a wheel or an sdist."
        )
    return path.read_bytes()


def package_files(suffixes: tuple[str, ...]) -> Iterator[tuple[str, Path]]:
    """Our installed files of these kinds, each with its path in a wheel."""
    for package in _PACKAGES:
        spec = find_spec(package)
        assert spec and spec.origin
        folder = Path(spec.origin).parent
        for path in folder.rglob("*"):
            inner = path.relative_to(folder)
            # Editors and Jupyter leave hidden copies about, which must not change the tag.
            stray = any(part.startswith(".") or part == _CARRIED.name for part in inner.parts)
            if path.suffix in suffixes and not stray:
                yield f"{package}/{inner.as_posix()}", path


def write_context(info: ModelInfo, folder: Path) -> None:
    """For a build on this machine, which alone gets the logins in the requirements."""
    for name, content in build_context(info).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    lines = (info.credentials.get(line, line) for line in _requirements(info))
    (folder / MODEL_REQUIREMENTS).write_text("".join(f"{line}\n" for line in lines), "utf-8")


def image_tag(info: ModelInfo) -> str:
    """Such as py3.12-sklearn1.9.1-9c01b7de52a4e806. Models with the same needs share an image."""
    digest = hashlib.sha256()
    for name, content in build_context(info).items():
        if name not in _PROSE:
            digest.update(b"%b %d %b" % (name.encode(), len(content), content))
    versions = re.sub(r"[^\w.-]", "_", f"py{info.python}-sklearn{info.versions['scikit-learn']}")
    return f"{versions}-{digest.hexdigest()[:16]}"
