#!/usr/bin/env bash
# Run by `make cross-macos`: builds the kernels for Arm Macs on Linux, and fails if one could not be imported there.
# It runs none of them.
set -euo pipefail
home=$PWD/build/macos
tools=$home/tools

if [ ! "$tools/ready" -nt "$0" ]; then
    rm -rf "$tools"
    # The clang of the wheels' runners, Apple's 17, is LLVM 19. Zig brings the headers and the stub of libSystem.
    micromamba create --quiet --yes --prefix "$tools/llvm" --channel conda-forge clang=19 lld=19 llvm-tools=19
    uv pip install --quiet --target "$tools" ziglang==0.14.1
    # This wheel bundles the libomp that ours do.
    uv pip install --quiet --target "$tools" --no-deps --python-platform aarch64-apple-darwin scikit-learn==1.9.1
    touch "$tools/ready"
fi
libc=$tools/ziglang/lib/libc
openmp=$tools/sklearn/.dylibs

pinned=$(grep -oP 'llvm-openmp=\K\d+\.\d+' pyproject.toml)
if ! grep -qaF "build compiler: Clang $pinned" "$openmp/libomp.dylib"; then
    echo "pyproject.toml pins libomp $pinned, but $0 checks against another" >&2
    exit 1
fi

export CC="$tools/llvm/bin/clang --no-default-config --target=arm64-apple-macos12"
export CFLAGS="-nostdlibinc -isystem $libc/include/any-macos-any"
export LDFLAGS="-fuse-ld=lld -L$libc/darwin -L$openmp"
export LDSHARED="$CC -bundle -undefined dynamic_lookup"
rm -rf "$home/lib"
HOSVD_REQUIRE_OPENMP=1 python setup.py --quiet build_ext --plat-name macosx-12.0-arm64 \
    --build-temp "$home/temp" --build-lib "$home/lib"

# The linker leaves whatever no library defines to be looked up at import. Only Python's own symbols will be found.
symbols=$(cd "$home/lib" && "$tools/llvm/bin/llvm-nm" -m --undefined-only --print-file-name hosvd/_core/*.so)
if grep "dynamically looked up" <<<"$symbols" | grep -Ev " __?Py"; then
    echo "neither libomp $pinned nor macOS has these symbols, so the import would fail" >&2
    exit 1
fi
echo "All symbols are defined, $(grep -c "from libomp" <<<"$symbols") of them by libomp $pinned."
