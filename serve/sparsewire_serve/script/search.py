"""Finding the script, and installing its requirements. This runs before NumPy is imported."""

from __future__ import annotations

import importlib
import importlib.util
import logging
import subprocess
import sys
from pathlib import Path

from sparsewire import __version__
from sparsewire.errors import ModelError
from sparsewire.worker.settings import Settings

logger = logging.getLogger(__name__)


def find_script(settings: Settings, scratch: Path) -> str | None:
    """Make the script importable and return its module's name, or None if there is none."""
    folder = _code_folder(settings, scratch)
    requirements = folder / "requirements.txt"
    if settings.in_image and requirements.is_file():
        _install(requirements)
    if folder.is_dir():
        sys.path.insert(0, str(folder))
    name = (settings.program or "inference").removeprefix("./").removesuffix(".py")
    module = name.replace("/", ".")
    if (folder / f"{name}.py").is_file() or (folder / name / "__init__.py").is_file():
        return module
    if settings.program is None:
        return None
    if importlib.util.find_spec(module.partition(".")[0]) is None:
        raise ModelError(
            f"SAGEMAKER_PROGRAM is {settings.program!r}, but there is no such script in "
            f"{settings.submit_directory or folder}. Put it in the archive's code/ folder, or "
            "name its folder or archive in SAGEMAKER_SUBMIT_DIRECTORY."
        )
    return module


def _code_folder(settings: Settings, scratch: Path) -> Path:
    own = Path(settings.model_dir, "code").absolute()
    if settings.submit_directory is None:
        stock = Path("/opt/ml/code")
        in_stock = settings.program and (stock / settings.program).is_file()
        return stock if in_stock and not own.is_dir() else own
    place = settings.submit_directory.removeprefix("file://")
    if Path(place).is_relative_to(Settings.model_dir):  # wherever the model really is
        place = str(Path(settings.model_dir) / Path(place).relative_to(Settings.model_dir))
    if Path(place).is_dir():
        return Path(place).absolute()
    if "://" not in place and not Path(place).exists():
        raise ModelError(f"SAGEMAKER_SUBMIT_DIRECTORY is {place!r}, which does not exist.")
    from sparsewire.model.package.tarball import unpack

    scratch.mkdir(0o700)
    unpack(place, scratch)
    return scratch


def _install(requirements: Path) -> None:
    logger.info("Installing %s", requirements)
    pip = [sys.executable, "-m", "pip", "install", "--no-input", "--disable-pip-version-check"]
    # With no network, pip's five retries for each package would hide the reason for minutes.
    command = [*pip, "--retries", "1", "-r", requirements.name]
    # A library may ask for another sparsewire, and the one on an index is not ours.
    command += ["--constraint", "/dev/stdin"]
    pin = f"sparsewire=={__version__}".encode()
    if subprocess.run(command, cwd=requirements.parent, input=pin, check=False).returncode:
        raise ModelError(
            f"pip could not install {requirements}; its reasons are above. If there is no "
            "network here, put the packages in the image with `sparsewire image build MODEL`."
        )
    importlib.invalidate_caches()
