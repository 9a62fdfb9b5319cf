"""Builds every .pyx under src/ on the stable ABI, so one wheel serves Python 3.11 and later."""

import os
import shutil
from multiprocessing import get_start_method
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py

SOURCE = Path("src")
HEADERS = sorted(SOURCE.rglob("*.h"))
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "cdivision": True,
    "initializedcheck": False,
}

# With the packages' own sources, these make the image's build context (image/context.py).
CONTEXT_FILES = ["Dockerfile", "LICENSE", "README.md", "pyproject.toml", "setup.py", "container/*"]
CONTEXT_FOLDER = "sparsewire/image/project-files"


def extension(path: Path) -> Extension:
    return Extension(
        ".".join(path.relative_to(SOURCE).with_suffix("").parts),
        [str(path)],
        include_dirs=sorted({str(header.parent) for header in HEADERS}),
        depends=[str(header) for header in HEADERS],
        define_macros=[("Py_LIMITED_API", "0x030B0000")],
        py_limited_api=True,
        # A fused multiply-add would round differently from SciPy.
        extra_compile_args=["-O3", "-g0", "-ffp-contract=off"],
    )


class CythonizeFirst(build_ext):
    """Runs Cython only when compiling, so that metadata and an sdist cost nothing."""

    def build_extensions(self) -> None:
        translated = cythonize(
            self.extensions,
            build_dir="build/cython",
            include_path=[str(SOURCE)],
            compiler_directives=DIRECTIVES,
            # Workers that are not forked would run this file again.
            nthreads=min(4, os.cpu_count() or 1) if get_start_method() == "fork" else 0,
        )
        for original, done in zip(self.extensions, translated, strict=True):
            original.sources = done.sources
        super().build_extensions()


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
    options={"bdist_wheel": {"py_limited_api": "cp311"}, "build_ext": {"parallel": 2}},
)
