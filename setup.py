"""Builds every .pyx under src/ on the stable ABI, so one wheel serves Python 3.11 and later."""

from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, find_packages, setup

SOURCE = Path("src")
HEADERS = sorted(SOURCE.rglob("*.h"))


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


setup(
    packages=find_packages("src") + find_packages("serve"),
    ext_modules=cythonize(
        [extension(path) for path in sorted(SOURCE.rglob("*.pyx"))],
        build_dir="build/cython",
        include_path=[str(SOURCE)],
        compiler_directives={
            "language_level": 3,
            "boundscheck": False,
            "wraparound": False,
            "cdivision": True,
            "initializedcheck": False,
        },
    ),
    options={"bdist_wheel": {"py_limited_api": "cp311"}, "build_ext": {"parallel": 2}},
)
