"""What a model's archive carries in order to run on the stock image, with no network.

    sparsewire-stock/code/     what the image installs: the script, our wheel, and setuptools
    sparsewire-stock/wheels/   the libraries that our server, and only it, is to see

The script only calls `sparsewire_serve.stock_relay`.
"""

from __future__ import annotations

import base64
import hashlib
import re
import shutil
import tomllib
import zipfile
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.utils import parse_wheel_filename

import sparsewire
from sparsewire.image import stock
from sparsewire.image.context import package_files, read_project_file
from sparsewire.image.wheels import INDEX_OPTIONS, fetch_wheels, gather_wheels, parse_requirement
from sparsewire.model.package import user_code
from sparsewire.model.package.manifest import ModelInfo
from sparsewire.model.package.user_code import CODE
from sparsewire.worker.settings import STOCK_FOLDER, STOCK_SCRIPT

_TAG = "cp311-abi3-linux_x86_64"

_SCRIPT = f'''"""Made by sparsewire: the stock image's hooks pass each request to its server."""

from sparsewire_serve.stock_relay import (
    execution_parameters_fn, model_fn, start_server, transform_fn
)

start_server("{STOCK_FOLDER}/wheels", %r)
'''
_SETUP = f"""from setuptools import setup

setup(name="{STOCK_SCRIPT}", version="1", py_modules=["{STOCK_SCRIPT}"])
"""


def add_bundle(folder: Path, info: ModelInfo, native: dict[str, bytes]) -> None:
    """Add it to a model's folder, with these compiled modules, or raise `stock.Unsuited`."""
    check_model(folder, info)
    own = native | {name: path.read_bytes() for name, path in package_files((".py",))}
    # Only an index gets its login. Any other line with a URL is refused, and quoted in the error.
    lines = [
        info.credentials.get(line, line) if line.startswith(INDEX_OPTIONS) else line
        for line in info.requirements
    ]
    wheels = gather_wheels([*_own_requirements(), *lines], _tested_versions())
    # pip builds the script's package in isolation, where it does not see the image's setuptools.
    builder = fetch_wheels({"setuptools": SpecifierSet(f"=={stock.LIBRARIES['setuptools']}")})

    root = folder / STOCK_FOLDER
    shutil.rmtree(root, ignore_errors=True)  # the model may be an earlier job's archive
    for name, files in {"code": list(builder.values()), "wheels": wheels}.items():
        (root / name).mkdir(parents=True)
        for file in files:
            shutil.copyfile(file, root / name / file.name)
    code = root / "code"
    wheel = _write_wheel(dict(sorted(own.items())), code)
    (code / "requirements.txt").write_text(f"--no-index\n--find-links .\n./{wheel.name}\n")
    (code / "setup.py").write_text(_SETUP)
    (code / f"{STOCK_SCRIPT}.py").write_text(_SCRIPT % _expected_versions(wheels))


def _expected_versions(wheels: list[Path]) -> dict[str, str]:
    """What the job takes from the image, which AWS may change under the same tag."""
    bundled = {parse_wheel_filename(wheel.name)[0] for wheel in wheels}
    taken = {name: version for name, version in stock.LIBRARIES.items() if name not in bundled}
    return {"Python": stock.PYTHON, **taken}


def check_model(folder: Path, info: ModelInfo) -> None:
    """Refuse what is known not to suit the image, without asking a package index."""
    for line in info.requirements:
        if not line.startswith(INDEX_OPTIONS):
            parse_requirement(line)
    if info.bytecode and info.python != stock.PYTHON:
        raise stock.Unsuited(
            f"the model holds code compiled by Python {info.python}, and the image has Python "
            f"{stock.PYTHON}. Code that is in a module, given with code= (--code), runs on any."
        )
    beside = folder / CODE / "requirements.txt"
    for line in user_code.requirement_lines(beside) if beside.is_file() else ():
        if user_code.names_a_file(line):
            raise stock.Unsuited(f"it takes libraries by name and version only, and not {line!r}.")


def _own_requirements() -> list[str]:
    project = tomllib.loads(read_project_file("pyproject.toml").decode())["project"]
    # It has no wheel, and the image's older one has all that the server uses.
    return [line for line in project["dependencies"] if not line.startswith("sagemaker-inference")]


def _tested_versions() -> dict[str, str]:
    """The versions that our own image pins."""
    pins = read_project_file("container/requirements.txt").decode()
    return dict(re.findall(r"^([\w-]+)==(\S+)", pins, re.MULTILINE))


def _write_wheel(files: dict[str, bytes], folder: Path) -> Path:
    """It names no dependencies, so that installing it changes nothing else in the image."""
    version = sparsewire.__version__
    about = f"sparsewire-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: sparsewire\nVersion: {version}\n"
    files = files | {
        f"{about}/METADATA": metadata.encode(),
        f"{about}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {_TAG}\n".encode(),
    }
    record = [f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in files.items()]
    files[f"{about}/RECORD"] = "".join([*record, f"{about}/RECORD,,\n"]).encode()
    path = folder / f"sparsewire-{version}-{_TAG}.whl"
    with zipfile.ZipFile(path, "w") as wheel:  # not compressed, as the archive is
        for name, data in files.items():
            wheel.writestr(zipfile.ZipInfo(name), data)
    return path


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
