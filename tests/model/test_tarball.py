import io
import tarfile

import pytest

from sparsewire.errors import ModelError
from sparsewire.model.package.tarball import is_archive, unpack


def make(path, *members):
    """Each member is a name, and its bytes or else a tar type and a link's target."""
    with tarfile.open(path, "w:gz") as archive:
        for name, content, *target in members:
            member = tarfile.TarInfo(name)
            if target:
                member.type, member.linkname = content, target[0]
            else:
                member.size = len(content)
            archive.addfile(member, None if target else io.BytesIO(content))
    return path


@pytest.mark.parametrize(
    "members",
    [
        [("../outside/kept", b"x")],
        [("a/../../outside/new", b"x")],
        [("link", tarfile.SYMTYPE, "{outside}"), ("link/kept", b"x")],
        [("link", tarfile.SYMTYPE, "../outside/kept"), ("link", b"x")],
        [("link", tarfile.LNKTYPE, "../outside/kept")],
        [("a", b"x"), ("../outside/kept", tarfile.LNKTYPE, "a")],
        [("a/loop", tarfile.SYMTYPE, "..")],
        [("pipe", tarfile.FIFOTYPE, "")],
        [("planted/kept", b"x")],
    ],
)
def test_nothing_is_written_outside_the_folder(members, tmp_path):
    outside, folder = tmp_path / "outside", tmp_path / "model"
    outside.mkdir()
    folder.mkdir()
    (outside / "kept").write_text("kept")
    (folder / "planted").symlink_to(outside)
    members = [[p.format(outside=outside) if isinstance(p, str) else p for p in m] for m in members]
    with pytest.raises(ModelError, match="the model archive's"):
        unpack(make(tmp_path / "model.tar.gz", *members), folder)
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"kept": "kept"}


def test_an_absolute_name_lands_inside_the_folder_as_tar_has_it(tmp_path):
    (kept := tmp_path / "kept").write_text("kept")
    unpack(make(tmp_path / "model.tar.gz", (str(kept), b"x")), tmp_path / "model")
    assert kept.read_text() == "kept"
    assert (tmp_path / "model" / kept.relative_to("/")).read_text() == "x"


def test_links_within_the_archive_become_copies(tmp_path):
    members = [
        ("model.pkl", tarfile.SYMTYPE, "runs/best.pkl"),
        ("./runs/best.pkl", b"best"),
        ("again.pkl", tarfile.LNKTYPE, "./runs/best.pkl"),
    ]
    unpack(make(tmp_path / "model.tar.gz", *members), tmp_path / "model")
    for name in ("model.pkl", "again.pkl"):
        assert (tmp_path / "model" / name).read_bytes() == b"best"


@pytest.mark.parametrize("cut", [3, 40])
def test_a_cut_archive_is_refused(cut, tmp_path):
    path = make(tmp_path / "model.tar.gz", ("model.pkl", bytes(range(256)) * 9))
    path.write_bytes(path.read_bytes()[:-cut])
    assert is_archive(path)
    with pytest.raises(ModelError, match="not a whole model archive"):
        unpack(path, tmp_path / "model")
