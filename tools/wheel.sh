#!/usr/bin/env bash
# Run by `make wheel`: the sdist, a wheel from that sdist, its repair and audit, and a trial as a user has it.
set -euo pipefail
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

rm -rf dist
build() { HOSVD_REQUIRE_OPENMP=1 uv build --quiet --python .venv --out-dir "$scratch/raw" "$@"; }
if [[ ${1:-} == --built-kernels ]]; then
    # If the sdist has the very sources that `make build` compiled, compiling them again would show nothing new.
    build --sdist
    sdist=$scratch/sdist
    mkdir -p "$sdist/build"
    tar --extract --file "$scratch"/raw/*.tar.gz --directory "$sdist" --strip-components 1
    diff --recursive --exclude "*.so" --exclude __pycache__ src/hosvd/_core "$sdist/src/hosvd/_core"
    # In this order, so that each copy is newer than what it was made from.
    cp -R build/cython "$sdist/build"
    tag=$(.venv/bin/python -c "import sys, sysconfig; print(sysconfig.get_platform(), sys.implementation.cache_tag, sep='-')")
    cp -R build/editable "$sdist/build/lib.$tag"
    build --wheel --no-build-isolation "$sdist"
else
    build
fi
auditwheel repair --wheel-dir dist "$scratch"/raw/*.whl
cp "$scratch"/raw/*.tar.gz dist
wheel=$(echo "$PWD"/dist/*.whl)
abi3audit --strict --summary "$wheel"

# Outside the checkout, and with only the new environment on the path, so with no compiler.
uv venv --quiet --python .venv "$scratch/env"
cp tools/smoke.py "$scratch"
cd "$scratch"
try() { env -i PATH="$scratch/env/bin" HOME="$scratch" python -I smoke.py "$@"; }
uv pip install --quiet --python env --only-binary :all: "$wheel"
try
uv pip install --quiet --python env --only-binary :all: "${wheel}[plot,tags]" scikit-learn
try --extras --beside sklearn
