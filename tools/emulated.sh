#!/usr/bin/env bash
# Run by `make test-windows` and `make test-arm`: cross-compiles the package for another platform's Python, which
# comes from conda-forge, and runs the tests there under Wine or QEMU. Arguments after the platform go to pytest.
set -euo pipefail
platform=$1
shift
home=$PWD/build/$platform
prefix=$home/python
version=3.11

case $platform in
windows)
    conda_platform=win-64 wheel_platform=x86_64-pc-windows-msvc build_platform=win-amd64 runtimes=() lacking=
    packages=$prefix/Lib/site-packages
    export CC=x86_64-w64-mingw32-gcc
    # gcc would spill vectors with aligned moves, onto a stack that Windows aligns to only 16 bytes.
    export CFLAGS="-DMS_WIN64 -Wa,-muse-unaligned-vector-move -I$prefix/include"
    # mingw's own `pow` rounds differently from one thread to the next, so take that of MSVC's C runtime.
    CFLAGS+=" -Dpow=_o_pow"
    export LDFLAGS="$prefix/python3.dll $prefix/ucrtbase.dll"
    # As in the wheels, clang-cl compiles the loops. It reads mingw's headers, which expect GCC and bring a `_setjmp` of
    # their own. mingw lacks MSVC's stack guard, and has its stack probe under another name.
    LDFLAGS+=" -Wl,--undefined=___chkstk_ms,--defsym=__chkstk=___chkstk_ms"
    export PATH=$home/bin:$PATH INCLUDE=/usr/x86_64-w64-mingw32/include
    export CL="-fgnuc-version=12 -U__STDC_HOSTED__ -w /GS- /Zl"
    ;;
arm)
    conda_platform=linux-aarch64 wheel_platform=aarch64-manylinux_2_28 build_platform=linux-aarch64
    runtimes=(libgomp libstdcxx)
    lacking=mat-io # it has no wheel for Arm, so its tests are skipped
    packages=$prefix/lib/python$version/site-packages
    export CC=aarch64-linux-gnu-gcc CFLAGS=-I$prefix/include/python$version LDFLAGS=
    ;;
esac

if [ ! "$home/ready" -nt pyproject.toml ]; then
    rm -rf "$home"
    CONDA_OVERRIDE_GLIBC=2.28 micromamba create --quiet --yes --prefix "$prefix" --platform $conda_platform \
        --channel conda-forge --no-pyc python=$version "${runtimes[@]}"
    uv pip install --quiet --target "$packages" --python-platform $wheel_platform --python-version $version \
        --requirements pyproject.toml --group test --excludes <(echo "$lacking")
    if [ "$platform" = windows ]; then
        mkdir "$home/bin"
        ln -s "$(command -v clang)" "$home/bin/clang-cl" # the name alone makes the difference
    fi
    touch "$home/ready"
fi

rm -rf "$packages/hosvd"
HOSVD_REQUIRE_OPENMP=1 LDSHARED="$CC -shared" python setup.py --quiet egg_info --egg-base "$packages" \
    build --build-base "$home" --build-lib "$home/lib" build_ext --plat-name $build_platform
cp -r "$home/lib/hosvd" "$packages"
find "$home/lib" -name "*.py" -delete # so that a module that is removed does not live on here

unset CI # under which the tests insist on MPI
case $platform in
windows)
    for kernel in "$packages"/hosvd/_core/*.abi3.so; do mv "$kernel" "${kernel%.abi3.so}.pyd"; done
    for library in libgomp-1 libgcc_s_seh-1 libwinpthread-1; do
        cp "$($CC -print-file-name=$library.dll)" "$packages/hosvd/_core"
    done
    # Wine's own C runtime lacks functions that NumPy calls, and Python needs its standard streams to be pipes.
    export WINEPREFIX=$home/wine WINEDEBUG=-all WINEDLLOVERRIDES="ucrtbase=n,b;mscoree,mshtml="
    true | wine "$prefix/python.exe" -m pytest "$@" 2>&1 | cat
    ;;
arm)
    # Python takes this script for its own executable, so the processes that tests start are emulated too.
    libraries=$(dirname "$($CC -print-file-name=libc.so.6)")
    printf '#!/bin/sh\nexec qemu-aarch64 -cpu neoverse-n1 -L "%s/.." -0 "$0" "%s" "$@"\n' \
        "$libraries" "$prefix/bin/python$version" >"$prefix/bin/emulated"
    chmod +x "$prefix/bin/emulated"
    # That page fits a whole data set, which takes emulated arithmetic far too long.
    "$prefix/bin/emulated" -m pytest --deselect "tests/test_docs.py::test_page[tags.md]" "$@"
    ;;
esac
