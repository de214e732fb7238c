# Every target sets up what it needs in .venv. `make help` lists them.
PYTHON ?= python3
VENV := .venv
BIN := $(CURDIR)/$(VENV)/bin
# Extra arguments for pytest, such as ARGS="-k svd".
ARGS ?=

export PATH := $(BIN):$(PATH)
unexport PYTHONPATH VIRTUAL_ENV

INSTALL := "$(BIN)/uv" pip install --quiet
PY := "$(BIN)/python"
KERNELS := $(wildcard src/hosvd/_core/*.p[yx][xd] src/hosvd/_core/loops/*)

.PHONY: help build demo test test-slow lint clean
.PRECIOUS: $(VENV)/group-%
.NOTPARALLEL:

help:
	@sed -n 's/^\([a-z-]*\):.*## /\1|/p' Makefile | awk -F'|' '{printf "%-16s%s\n", $$1, $$2}'

$(VENV)/bin/uv:
	$(PYTHON) -m venv $(VENV)
	$(PY) -m pip install --quiet --disable-pip-version-check "uv>=0.8"

$(VENV)/group-%: pyproject.toml | $(VENV)/bin/uv
	$(INSTALL) --python $(PY) --group $*
	@touch $@

$(VENV)/built: $(VENV)/group-build setup.py $(KERNELS)
	$(INSTALL) --python $(PY) --no-build-isolation --reinstall-package hosvd --editable .
	$(PY) -c "import hosvd; hosvd.show_config()"
	@touch $@

build: $(VENV)/built ## compile the kernels and install the checkout in .venv

demo: $(VENV)/group-demo build ## compress a hyperspectral cube and draw the result
	$(PY) examples/demo.py

test: $(VENV)/group-test build ## the test suite, with the examples in the docs
	$(PY) -m pytest $(ARGS)

test-slow: $(VENV)/group-test build ## the long tests
	$(PY) -m pytest -m slow $(ARGS)

lint: $(VENV)/group-lint ## ruff, cython-lint, strict mypy and the import layers
	$(PY) -m ruff check .
	$(PY) -m ruff format --check .
	"$(BIN)/cython-lint" src
	$(PY) -m mypy
	PYTHONPATH=src "$(BIN)/lint-imports" --no-cache --no-logo

clean: ## remove environments and everything built
	rm -rf $(VENV) .asv build dist site src/*.egg-info src/hosvd/_core/*.so
