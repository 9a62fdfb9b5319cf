"""Builds every .pyx under src/ on the stable ABI, so one wheel serves Python 3.11 and later."""

import hashlib
import os
import re
import shutil
from multiprocessing import get_start_method
from pathlib import Path
from sysconfig import get_platform

import Cython
from Cython.Build import cythonize
from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py

SOURCE = Path("src")
HEADERS = sorted(SOURCE.rglob("*.h"))
INCLUDABLE = sorted([*HEADERS, *SOURCE.rglob("*.pxd"), *SOURCE.rglob("*.pxi")])
CORES = min(4, os.cpu_count() or 1)
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "cdivision": True,
    "initializedcheck": False,
}
# A job takes these modules to the stock image, so they must not need this machine's CPU or glibc.
# The flags follow CFLAGS and LDFLAGS, and so win. Vector instructions are chosen at run time.
BASELINE_CFLAGS = ["-march=x86-64", "-mno-sse3"]
BASELINE_LDFLAGS = ["-Wl,-z,nopack-relative-relocs"]

# With the packages' own sources, these make the image's build context (image/context.py).
CONTEXT_FILES = ["Dockerfile", "LICENSE", "README.md", "pyproject.toml", "setup.py", "container/*"]
CONTEXT_FOLDER = "sparsewire/image/project-files"


def included_by(module: Path) -> list[Path]:
    """The declarations and headers that a module names, however indirectly. Perhaps more."""
    found, words = [module], {module.stem}
    for file in found:
        text = file.read_text("utf-8")
        for line in re.findall(r"^.*\b(?:cimport|include|extern)\b[^(\n]*(?:\([^)]*)?", text, re.M):
            words.update(re.findall(r"\w+", line))
        found += [other for other in INCLUDABLE if other.stem in words and other not in found]
    return found[1:]


def extension(path: Path) -> Extension:
    baseline = get_platform() == "linux-x86_64"
    return Extension(
        ".".join(path.relative_to(SOURCE).with_suffix("").parts),
        [str(path)],
        include_dirs=sorted({str(header.parent) for header in HEADERS}),
        depends=[str(file) for file in included_by(path)],
        define_macros=[("Py_LIMITED_API", "0x030B0000")],
        py_limited_api=True,
        # A fused multiply-add would round differently from SciPy.
        extra_compile_args=[
            "-O3",
            "-g0",
            "-ffp-contract=off",
            *(BASELINE_CFLAGS if baseline else []),
        ],
        extra_link_args=BASELINE_LDFLAGS if baseline else [],
    )


def digest(module: Extension) -> str:
    """Of everything that goes into a compiled module."""
    flags = [os.environ.get(name) for name in ("CC", "CFLAGS", "CPPFLAGS", "LDFLAGS", "ARCHFLAGS")]
    files = [(name, Path(name).read_bytes()) for name in (*module.sources, *module.depends)]
    recipe = [DIRECTIVES, module.define_macros, module.extra_compile_args, module.extra_link_args]
    inputs = [Cython.__version__, get_platform(), flags, files, recipe]
    return hashlib.sha256(repr(inputs).encode()).hexdigest()


class CythonizeFirst(build_ext):
    """Runs Cython only when compiling, so that metadata and an sdist cost nothing.

    Where NATIVE_CACHE names a folder, a module that was compiled before is taken from there.
    """

    def build_extensions(self) -> None:
        if not (cache := os.environ.get("NATIVE_CACHE")):
            return self.compile_modules()
        modules = self.extensions
        kept = {module.name: Path(cache, digest(module)) for module in modules}
        self.extensions = [module for module in modules if not kept[module.name].exists()]
        if self.extensions:
            self.force = True  # an old file must not enter the cache on the word of its date
            self.compile_modules()
        self.extensions = modules
        for name, cached in kept.items():
            built = Path(self.get_ext_fullpath(name))
            if not cached.exists():
                copy_whole(built, cached)
            elif not built.exists() or built.read_bytes() != cached.read_bytes():
                copy_whole(cached, built)

    def compile_modules(self) -> None:
        translated = cythonize(
            self.extensions,
            build_dir="build/cython",
            include_path=[str(SOURCE)],
            compiler_directives=DIRECTIVES,
            force=self.force,
            # Workers that are not forked would run this file again.
            nthreads=CORES if get_start_method() == "fork" else 0,
        )
        for original, done in zip(self.extensions, translated, strict=True):
            original.sources = done.sources
        super().build_extensions()


def copy_whole(source: Path, target: Path) -> None:
    """Another build never sees half of the file."""
    target.parent.mkdir(parents=True, exist_ok=True)
    os.replace(shutil.copy(source, f"{target}.{os.getpid()}"), target)


class CarryBuildContext(build_py):
    """Puts in the wheel what `sparsewire image build` needs besides the packages."""

    def run(self) -> None:
        super().run()
        for path in (path for pattern in CONTEXT_FILES for path in Path().glob(pattern)):
            target = Path(self.build_lib, CONTEXT_FOLDER, path)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target)


setup(
    packages=find_packages("src") + find_packages("serve"),
    ext_modules=[extension(path) for path in sorted(SOURCE.rglob("*.pyx"))],
    cmdclass={"build_ext": CythonizeFirst, "build_py": CarryBuildContext},
    options={"bdist_wheel": {"py_limited_api": "cp311"}, "build_ext": {"parallel": CORES}},
)
