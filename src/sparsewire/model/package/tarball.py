"""model.tar.gz: written the same every time, and unpacked without leaving its folder."""

from __future__ import annotations

import errno
import os
import shutil
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from sparsewire import storage
from sparsewire.errors import DataError, ModelError
from sparsewire.storage import Uri

COPY_BYTES = 1 << 20
_BAD_NAMES = (errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ENOENT, errno.ENAMETOOLONG)


def is_hidden(name: str) -> bool:
    """Whether a relative path is of a kind that tools leave in a folder, or keep secrets in."""
    return any(part.startswith(".") or part == "__pycache__" for part in name.split("/"))


def files_in(folder: Path) -> Iterator[tuple[str, Path]]:
    """A folder's files, in a fixed order. A link that leads outside it is listed, not followed."""
    return _walk(folder, folder.resolve())


def leads_outside(path: Path, folder: Path) -> bool:
    """Whether this is a link to anything but one of the folder's visible files or folders."""
    target, root = Path(os.path.realpath(path)), folder.resolve()
    inside = target.exists() and target.is_relative_to(root) and target != root
    return not inside or is_hidden(target.relative_to(root).as_posix())


def _walk(folder: Path, root: Path) -> Iterator[tuple[str, Path]]:
    for path in sorted(folder.iterdir()):
        if is_hidden(path.name):
            continue
        if not path.is_dir() or leads_outside(path, root):
            yield path.name, path
        elif not folder.resolve().is_relative_to(path.resolve()):  # a link back up never ends
            yield from ((f"{path.name}/{name}", file) for name, file in _walk(path, root))


def pack(folder: Path, dest: Uri, *, overwrite: bool) -> None:
    with (
        storage.atomic_write(dest, overwrite=overwrite, compression="gzip") as stream,
        tarfile.open(fileobj=stream, mode="w|", bufsize=COPY_BYTES) as archive,
    ):
        for name, path in files_in(folder):
            member = tarfile.TarInfo(name)  # no owner, no time, and readable by all
            member.size = path.stat().st_size
            with path.open("rb") as file:
                archive.addfile(member, file)


def is_archive(uri: Uri) -> bool:
    """Whether a file is a tar archive, plain or gzipped, going by its content."""
    if storage.stat(uri) is None:
        return False
    with suppress(DataError), storage.open_read(uri) as stream:
        return stream.read(tarfile.BLOCKSIZE)[257:262] == b"ustar"
    return False


def unpack(archive: Uri, folder: str | Path) -> None:
    """Unpack a model archive. Links become copies, and nothing is written outside `folder`."""
    root = Path(folder).resolve()
    root.mkdir(parents=True, exist_ok=True)
    links: list[tarfile.TarInfo] = []

    def defer_links(member: tarfile.TarInfo, path: str) -> tarfile.TarInfo | None:
        member = tarfile.data_filter(member, path)
        if member.issym() or member.islnk():  # its target may be yet to come
            links.append(member)
            return None
        return member

    try:
        with storage.open_read(archive) as stream:
            with tarfile.open(fileobj=stream, mode="r|", bufsize=COPY_BYTES) as members:
                members.extractall(root, filter=defer_links)
            while stream.read(COPY_BYTES):  # gzip's checksum comes after the last member
                pass
        for link in links:
            _copy_link(link, root)
    except tarfile.FilterError as error:
        raise ModelError(
            f"the model archive's member {error}. Make the archive from inside the model's "
            "folder: tar -czhf model.tar.gz *"
        ) from error
    except (tarfile.TarError, EOFError, DataError, ValueError) as error:
        raise ModelError(f"{archive} is not a whole model archive ({error}).") from error
    except OSError as error:
        if isinstance(error, storage.StorageError) or error.errno not in _BAD_NAMES:
            raise
        raise ModelError(
            f"{archive} has members whose names clash or cannot be used ({error}). Make it again."
        ) from error


def _copy_link(link: tarfile.TarInfo, root: Path) -> None:
    path = (root / link.name).resolve()
    target = ((path.parent if link.issym() else root) / link.linkname).resolve()
    if not (target.exists() and target.is_relative_to(root)) or path.is_relative_to(target):
        raise ModelError(f"the model archive's link {link.name!r} leads to no file in the archive.")
    path.parent.mkdir(parents=True, exist_ok=True)
    (shutil.copytree if target.is_dir() else shutil.copyfile)(target, path)
