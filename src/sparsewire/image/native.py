"""Our compiled modules for the stock image: those installed here, or those of a Linux wheel.

Only they come from the wheel. The Python is always this installation's, so that the client and the
server of a job are the same code.
"""

from __future__ import annotations

import re
import zipfile
import zlib
from email import message_from_bytes
from os import PathLike
from pathlib import Path

from sparsewire import __version__
from sparsewire.errors import UsageError
from sparsewire.image import stock
from sparsewire.image.context import package_files

_ELF_X86_64 = re.compile(rb"\x7fELF\x02.{13}\x3e\x00", re.DOTALL)
_REMEDY = (
    "Give wheel= (--wheel) the Linux wheel of the same version, from the project's release page: "
    f"sparsewire-{__version__}-cp311-abi3-manylinux*_x86_64.whl."
)


def read_native_modules(wheel: str | PathLike[str] | None) -> dict[str, bytes]:
    """Each by its path in a wheel, once it is known that they load on the image."""
    if wheel is None:
        modules = {name: path.read_bytes() for name, path in package_files((".so",))}
        if obstacle := _find_obstacle(modules):
            raise stock.Unsuited(f"this sparsewire {obstacle}. {_REMEDY}")
        return modules
    try:
        with zipfile.ZipFile(Path(wheel).expanduser()) as archive:
            return _read_wheel(archive)
    except OSError as error:
        problem = f"cannot be read from this machine's disk ({error.strerror})"
    except (zipfile.BadZipFile, zlib.error):
        problem = "is damaged, or is not a wheel"
    except ValueError as error:
        problem = str(error)
    raise UsageError(f"the wheel {wheel} {problem}. {_REMEDY}")


def _read_wheel(archive: zipfile.ZipFile) -> dict[str, bytes]:
    names = set(archive.namelist())
    about = [name for name in names if re.fullmatch(r"sparsewire-[^/]+\.dist-info/METADATA", name)]
    if not about:
        raise ValueError("is not a wheel of sparsewire")
    if (version := message_from_bytes(archive.read(about[0]))["Version"]) != __version__:
        raise ValueError(f"is of version {version}, and this sparsewire is {__version__}")
    # A wheel carries the sources of its modules, which tell it from another of the same version.
    sources = dict(sorted(package_files((".pyx", ".pxd", ".h"))))
    for name, path in sources.items():
        if name not in names or archive.read(name) != path.read_bytes():
            raise ValueError(
                f"is not built from the same source as this sparsewire ({name} differs). "
                "Install sparsewire from the release that the wheel comes from"
            )
    wanted = [name.removesuffix("pyx") + "abi3.so" for name in sources if name.endswith(".pyx")]
    if lacking := [name for name in wanted if name not in names]:
        raise ValueError(f"lacks {lacking[0]}")
    modules = {name: archive.read(name) for name in wanted}
    if obstacle := _find_obstacle(modules):
        raise ValueError(obstacle)
    return modules


def _find_obstacle(modules: dict[str, bytes]) -> str | None:
    """Judged by the modules themselves, since a wheel's name is easily changed."""
    if not modules or not all(map(_ELF_X86_64.match, modules.values())):
        return "is not compiled for Linux x86-64"
    for content in modules.values():
        newest = max(map(int, re.findall(rb"\0GLIBC_2\.(\d+)", content)), default=0)
        # The image's glibc has no GLIBC_ABI_ version, such as the one for packed relocations.
        if newest > stock.GLIBC_MINOR or re.search(rb"\0(GLIBC_ABI_|libc\.musl)", content):
            return f"is compiled for another C library than the image's glibc 2.{stock.GLIBC_MINOR}"
    return None
