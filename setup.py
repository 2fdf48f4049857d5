"""Build the CPU kernel: plain shared libraries, linked to neither Python nor torch.

They are optional. Without a suitable compiler the install succeeds and `tiled` serves.
"""

import platform
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext
from setuptools.errors import CCompilerError

SOURCES = Path("src/proattention/_ops/native/csrc")
FLAGS = ["-std=c++17", "-O3", "-g0", "-fno-math-errno", "-ffp-contract=fast", "-fvisibility=hidden"]
BUILDS = {"portable": []}
if platform.machine().lower() in ("x86_64", "amd64"):
    BUILDS["avx2"] = ["-mavx2", "-mfma"]
    BUILDS["avx512"] = [f"-mavx512{part}" for part in ("f", "bw", "dq", "vl")]
    BUILDS["avx512"] += ["-mfma", "-mprefer-vector-width=512"]
    BUILDS["avx512_bf16"] = [*BUILDS["avx512"], "-mavx512bf16"]


class BuildKernels(build_ext):
    def get_ext_filename(self, fullname):
        return str(Path(*fullname.split(".")).with_suffix(".so"))

    def get_export_symbols(self, ext):
        return []

    def build_extension(self, ext):
        # A second OpenMP runtime beside torch's aborts on macOS, so only Linux tries one.
        if platform.system() == "Linux":
            try:
                return self._build_with(ext, "-fopenmp")
            except CCompilerError:
                self.warn("OpenMP is missing; building with plain threads")
        return self._build_with(ext, "-pthread")

    def _build_with(self, ext, threading):
        ext.extra_compile_args = [*FLAGS, *BUILDS[ext.name.rpartition("kernel_")[2]], threading]
        ext.extra_link_args = [threading]
        self.force = True  # every build compiles the same source to the same object file
        super().build_extension(ext)


class WheelForEveryPython(bdist_wheel):
    def get_tag(self):
        return "py3", "none", super().get_tag()[2]


setup(
    ext_modules=[
        Extension(
            f"proattention._ops.native.kernel_{build}",
            sources=[(SOURCES / "kernel.cpp").as_posix()],
            depends=sorted(header.as_posix() for header in SOURCES.glob("*.h")),
            language="c++",
            optional=True,
        )
        for build in BUILDS
    ],
    cmdclass={"build_ext": BuildKernels, "bdist_wheel": WheelForEveryPython},
)
