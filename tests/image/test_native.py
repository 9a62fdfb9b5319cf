"""Where the stock image's compiled modules come from. stock_jobs.py runs a real wheel's."""

import io
import re
import subprocess
import tarfile
import zipfile
from ast import literal_eval
from sysconfig import get_platform

import pytest
from sklearn.linear_model import LogisticRegression

import sparsewire as sw
from sparsewire import storage
from sparsewire.errors import UsageError
from sparsewire.image import bundle, native, stock
from sparsewire.image.context import package_files, read_project_file
from support.common import random_csr, run_cli
from support.service import ROLE, service  # noqa: F401
from support.stock import as_on_a_mac  # noqa: F401

ELF = b"\x7fELF\x02\x01\x01" + bytes(9) + b"\x03\x00"
LINUX = ELF + b"\x3e\x00\0GLIBC_2.2.5\0GLIBC_2.34\0"
SORT = "sparsewire/_native/common/sort"
REMEDY = rf"wheel= \(--wheel\) the Linux wheel of the same version.*sparsewire-{sw.__version__}-"
X = random_csr(20, 5)
MODEL = LogisticRegression().fit(X, [0, 1] * 10)


def make_wheel(folder, module=LINUX, name="sparsewire", version=sw.__version__, changes=()):
    files = {name: path.read_bytes() for name, path in package_files((".pyx", ".pxd", ".h"))}
    files |= {name: module for name, _ in package_files((".so",))}
    files["sparsewire/errors.py"] = "raise SystemExit"
    files[f"{name}-{version}.dist-info/METADATA"] = f"Name: {name}\nVersion: {version}\n"
    with zipfile.ZipFile(folder / "given.whl", "w") as wheel:
        for inner, content in (files | dict(changes)).items():
            if content is not None:
                wheel.writestr(inner, content)
    return folder / "given.whl"


@pytest.mark.usefixtures("as_on_a_mac")
def test_a_mac_is_refused_until_it_gives_the_wheel(service, tmp_path, monkeypatch):  # noqa: F811
    with pytest.raises(sw.JobError, match=f"not compiled for Linux x86-64.*{REMEDY}"):
        sw.submit(MODEL, X, on=service.target(image="stock"), dry_run=True)

    monkeypatch.setattr(bundle, "gather_wheels", lambda *_: [])
    monkeypatch.setattr(bundle, "fetch_wheels", lambda *_: {})
    on = sw.SageMaker(ROLE, workspace="s3://test-bucket/jobs", wheel=make_wheel(tmp_path))
    sw.prepare(MODEL, X, "s3://test-bucket/out.csv", on=on, rehearse=False)
    [uri] = [f.uri for f in storage.list_files(on.workspace) if f.uri.endswith(".tar.gz")]
    with tarfile.open(fileobj=io.BytesIO(storage.read_bytes(uri))) as archive:
        [name] = [name for name in archive.getnames() if name.endswith(".whl")]
        sent = zipfile.ZipFile(archive.extractfile(name))
        for name, path in package_files((".py", ".so")):
            assert sent.read(name) == (LINUX if name.endswith(".so") else path.read_bytes())


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (b"\xcf\xfa\xed\xfe" + bytes(40), "not compiled for Linux x86-64"),  # macOS
        (ELF + b"\xb7\x00", "not compiled for Linux x86-64"),  # ARM
        (LINUX + b"GLIBC_2.35\0", "another C library"),
        (LINUX + b"GLIBC_ABI_DT_RELR\0", "another C library"),
        (ELF + b"\x3e\x00\0libc.musl-x86_64.so.1\0", "another C library"),
    ],
)
def test_modules_that_would_not_load_there(tmp_path, monkeypatch, module, message):
    with pytest.raises(UsageError, match=f"given.whl is .*{message}.*{REMEDY}"):
        native.read_native_modules(make_wheel(tmp_path, module))
    (tmp_path / "sort.so").write_bytes(module)
    monkeypatch.setattr(native, "package_files", lambda _: [("sort.so", tmp_path / "sort.so")])
    with pytest.raises(stock.Unsuited, match=f"{message}.*{REMEDY}"):
        native.read_native_modules(None)


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({"name": "numpy"}, "is not a wheel of sparsewire"),
        ({"version": "0.1.0"}, f"is of version 0.1.0, and this sparsewire is {sw.__version__}"),
        ({"changes": {f"{SORT}.pyx": "# another commit"}}, "same source.*sort.pyx differs"),
        ({"changes": {f"{SORT}.pyx": None}}, "same source.*sort.pyx differs"),
        ({"changes": {f"{SORT}.abi3.so": None}}, f"lacks {SORT}.abi3.so"),
    ],
)
def test_a_wheel_that_is_not_ours(tmp_path, how, message):
    with pytest.raises(UsageError, match=f"{message}.*{REMEDY}"):
        native.read_native_modules(make_wheel(tmp_path, **how))


def test_what_is_no_wheel(tmp_path):
    wheel = make_wheel(tmp_path)
    wheel.write_bytes(wheel.read_bytes()[:-100])
    for path, message in [(wheel, "damaged"), (tmp_path, "directory"), ("sparsewire", "No such")]:
        with pytest.raises(UsageError, match=message):
            native.read_native_modules(path)
    with pytest.raises(UsageError, match="must be the path"):
        sw.SageMaker(wheel=True)


def test_the_flag_is_only_for_the_stock_image():
    flags = ["--sagemaker", "--wheel", "a.whl", "--image", "mine"]
    said = run_cli("transform", "model.pkl", "in.csv", "out.csv", *flags, check=False).stderr
    assert "Give either wheel or image" in said


@pytest.mark.skipif(get_platform() != "linux-x86_64", reason="only those modules are bundled")
def test_our_compiler_flags_undo_the_users(tmp_path):
    setup = read_project_file("setup.py").decode()
    flags = [f for each in re.findall(r"BASELINE_\w+ = (.*)", setup) for f in literal_eval(each)]
    (tmp_path / "a.c").write_text(
        "#include <stdio.h>\n#if __SSE3__ || __AVX__ || __BMI__ || __POPCNT__\n#error\n#endif\n"
        'const char *words[] = {"a", "b"}; int say(int n) { return puts(words[n]); }'
    )
    users = ["-march=native", "-Wl,-z,pack-relative-relocs"]
    subprocess.run(["cc", "-shared", "-fPIC", *users, "a.c", *flags], cwd=tmp_path, check=True)
    assert native._find_obstacle({"a.so": (tmp_path / "a.out").read_bytes()}) is None
