"""Builds every `_core/NAME.pyx`, and links to it `_core/loops/NAME.c` once per instruction set and precision.

HOSVD_BOUNDSCHECK=1 keeps Cython's index checks. HOSVD_REQUIRE_OPENMP=1 makes missing OpenMP an error.
"""

import multiprocessing
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, LinkError

CORE = Path("src/hosvd/_core")
LOOPS = CORE / "loops"
CHECKED = os.environ.get("HOSVD_BOUNDSCHECK") == "1"
# One build serves Python 3.11 and later, except for free-threaded Python, which has no limited API.
LIMITED_API = not sysconfig.get_config_var("Py_GIL_DISABLED")
if sys.platform == "darwin":  # a universal Python would compile the AVX loops for Arm too
    os.environ.setdefault("ARCHFLAGS", f"-arch {platform.machine()}")

# Flags by compiler family. Off x86-64 only the baseline is built, which on Arm is NEON.
ISA_FLAGS = {
    "baseline": {"unix": [], "msvc": []},
    "avx2": {"unix": ["-mavx2", "-mfma"], "msvc": ["/arch:AVX2"]},
    "avx512": {"unix": ["-mavx512f", "-mavx2", "-mfma"], "msvc": ["/arch:AVX512"]},
}
OPTIMIZE = ["-O3", "-fno-math-errno"]
CHECKED_FLAGS = {"unix": ["-include", "checked.h", "-O1", "-w"], "msvc": ["/FIchecked.h"]}
# Kernels have dynamic loops, which need more of the runtime than a plain parallel region does.
OPENMP_PROBE = """
#include <omp.h>
int main(void) {
    int count = 0, step;
    #pragma omp parallel for schedule(dynamic) reduction(+ : count)
    for (step = 0; step < 64; step++) count += omp_get_num_threads();
    return count < 1;
}
"""
# From LLVM 19 on, such loops end with a call that older runtimes lack, such as the libomp of the macOS wheels.
# LLVM's own definition is empty too.
DISPATCH_DEINIT = """
__attribute__((visibility("hidden"))) void __kmpc_dispatch_deinit(void *location, int thread) {}
"""
NO_OPENMP = """
*******************************************************************************
* OpenMP was not found: hosvd will run on ONE thread.                         *
* Install it (libomp-dev, llvm-openmp), put its folders in CPPFLAGS and       *
* LDFLAGS, and build again. hosvd.show_config() reports what a build has.     *
*******************************************************************************
"""
NO_CLANG_CL = "clang-cl is not on the PATH. Without it, the vector loops may be several times slower."


class BuildCore(build_ext):
    def run(self) -> None:
        if self.editable_mode:  # not the installer's temporary folder, so that rebuilds are incremental
            self.build_lib = os.path.join(self.get_finalized_command("build").build_base, "editable")
        super().run()

    def build_extensions(self) -> None:
        self.family = "msvc" if self.compiler.compiler_type == "msvc" else "unix"
        self.optimize = ["/O2"] if self.family == "msvc" else [*OPTIMIZE]
        if self.family == "unix" and not self.debug:
            self.optimize.append("-g0")
        self.openmp = self.find_openmp()
        self.clang_cl = shutil.which("clang-cl") if self.plat_name == "win-amd64" else None
        if self.family == "msvc" and not self.clang_cl:
            print(NO_CLANG_CL, file=sys.stderr)
        with ThreadPoolExecutor(1 if self.family == "msvc" else os.cpu_count()) as pool:
            list(pool.map(self.build_extension, self.extensions))

    def find_openmp(self) -> tuple[list[str], list[str]]:
        """Compile and link flags for OpenMP; both empty without it."""
        if self.family == "msvc":
            return ["/openmp"], []
        candidates = [(["-fopenmp"], ["-fopenmp"]), (["-Xpreprocessor", "-fopenmp"], ["-lomp"])]
        for compile_flags, link_flags in candidates:
            with suppress(CompileError):
                probe = self.compile_text("probe", OPENMP_PROBE, compile_flags)
                if self.links(probe, link_flags):
                    return compile_flags, link_flags
                print(
                    "The OpenMP probe did not link: trying again with __kmpc_dispatch_deinit", file=sys.stderr
                )
                link_flags = [*self.compile_text("dispatch_deinit", DISPATCH_DEINIT, []), *link_flags]
                if self.links(probe, link_flags):
                    return compile_flags, link_flags
        if os.environ.get("HOSVD_REQUIRE_OPENMP") == "1":
            sys.exit(NO_OPENMP)
        print(NO_OPENMP, file=sys.stderr)
        return [], []

    def compile_text(self, name: str, text: str, flags: list[str]) -> list[str]:
        source = Path(self.build_temp, f"{name}.c")
        source.parent.mkdir(parents=True, exist_ok=True)
        source.write_text(text)
        return self.compiler.compile([str(source)], self.build_temp, extra_postargs=flags)

    def links(self, objects: list[str], flags: list[str]) -> bool:
        """As a program, since a module may be linked with symbols missing."""
        flags = [*os.environ.get("LDFLAGS", "").split(), *flags]
        try:
            self.compiler.link_executable(objects, "probe", self.build_temp, extra_postargs=flags)
        except LinkError:
            return False
        return True

    def compile_loops(self, source: Path) -> list[str]:
        target = os.environ["ARCHFLAGS"] if sys.platform == "darwin" else self.plat_name
        x86 = target.strip().endswith(("x86_64", "amd64"))
        objects = []
        for isa in ISA_FLAGS if x86 else ["baseline"]:
            for bits in ("32", "64"):
                folder = os.path.join(self.build_temp, isa + bits)
                macros = [f"-DHOSVD_ISA={isa}", f"-DHOSVD_BITS={bits}"]
                if self.clang_cl:
                    objects.append(self.compile_by_clang_cl(source, folder, macros + ISA_FLAGS[isa]["unix"]))
                else:
                    flags = macros + self.optimize + ISA_FLAGS[isa][self.family]
                    objects += self.compiler.compile([str(source)], folder, extra_postargs=flags)
        return objects

    def compile_by_clang_cl(self, source: Path, folder: str, flags: list[str]) -> str:
        """MSVC cannot be told to unroll a loop, which the register tiles need. It links these objects as its own."""
        os.makedirs(folder, exist_ok=True)
        target = os.path.join(folder, f"{source.stem}.obj")
        options = [f"/clang:{flag}" for flag in (*OPTIMIZE, "-fwrapv", *flags)]
        subprocess.run(
            [self.clang_cl, "/c", "/O2", "/MD", *options, f"/Fo{target}", "--", source], check=True
        )
        return target

    def build_extension(self, extension: Extension) -> None:
        built = Path(self.get_ext_fullpath(extension.name))
        newest = max(os.path.getmtime(path) for path in extension.sources + extension.depends)
        if built.exists() and built.stat().st_mtime > newest and not self.force:
            return
        loops = LOOPS / f"{extension.name.rpartition('.')[2]}.c"
        if loops.exists():
            extension.extra_objects += self.compile_loops(loops)
        extension.extra_compile_args += self.optimize + self.openmp[0]
        if CHECKED:
            extension.extra_compile_args += CHECKED_FLAGS[self.family]
        extension.extra_link_args += self.openmp[1]
        super().build_extension(extension)


def extension(name: str, sources: list[str]) -> Extension:
    own_loops = LOOPS.glob(f"{name}.[ch]")
    shared_loops = (LOOPS / header for header in ("isa.h", "simd.h", "elimination.h"))
    return Extension(
        f"hosvd._core.{name}",
        sources,
        depends=[path.as_posix() for path in (*own_loops, *shared_loops)],
        include_dirs=[CORE.as_posix()],
        define_macros=[
            ("CYTHON_CCOMPLEX", "0"),
            *([("Py_LIMITED_API", "0x030B0000")] if LIMITED_API else []),
        ],
        py_limited_api=LIMITED_API,
    )


kernels = [extension(source.stem, [source.as_posix()]) for source in sorted(CORE.glob("*.pyx"))]
# Cython writes its support for memory views into this one module. A copy in each kernel would double the build's time.
support = extension("_cython", [])

setup(
    ext_modules=cythonize(
        [support, *kernels],
        shared_utility_qualified_name=support.name,
        build_dir="build/checked" if CHECKED else "build/cython",
        include_path=["src"],
        # Workers that are not forked would run this script again.
        nthreads=os.cpu_count() if multiprocessing.get_start_method() == "fork" else 0,
        compiler_directives={
            "language_level": 3,
            "boundscheck": CHECKED,
            "initializedcheck": CHECKED,
            "wraparound": False,
            "cdivision": True,
            "freethreading_compatible": True,  # kernels share no state, and run without the GIL anyway
        },
    ),
    cmdclass={"build_ext": BuildCore},
    options={
        "bdist_wheel": {"py_limited_api": "cp311"} if LIMITED_API else {},
        "build": {"build_base": "build/checked" if CHECKED else "build"},
    },
)
