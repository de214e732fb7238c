#!/usr/bin/env bash
# Run by `make wheel`: the sdist, a wheel from that sdist, its repair and audit, and a trial as a user has it.
set -euo pipefail
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

rm -rf dist
HOSVD_REQUIRE_OPENMP=1 uv build --quiet --python .venv --out-dir "$scratch/raw"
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
