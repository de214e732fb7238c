# Every target sets up what it needs in .venv. `make` alone lists them.

# The oldest and the newest Python that the package supports.
PYTHON ?= python3
NEWEST_PYTHON ?= $(shell PYENV_VERSION=3.13 python3.13 -c "import sys; print(sys.executable)")
FREE_THREADED_PYTHON ?= python3.14t
# Extra arguments for pytest, asv or tools/wheel.sh, such as ARGS="-k svd" or ARGS="--bench svd".
ARGS ?=
# The processes that share the tests; with 0 they run in pytest's own.
JOBS ?= 2
# The commits that bench-compare compares, and the name under which bench-history keeps results.
BASE ?= main
NEW ?= HEAD
MACHINE ?= $(shell uname -n)

export PATH := $(CURDIR)/.venv/bin:$(PATH)
# Without cached bytecode, each process that a test starts would compile SciPy again.
unexport PYTHONPATH VIRTUAL_ENV PYTHONDONTWRITEBYTECODE

PY := .venv/bin/python
UV := .venv/bin/uv
KERNELS := $(wildcard src/hosvd/_core/*.pyx src/hosvd/_core/*.pxd src/hosvd/_core/loops/*)

.PHONY: help build demo test test-slow test-checked test-asan test-clang test-oldest test-newest \
	test-free-threaded test-windows test-arm cross-compile cross-macos \
	lint docs wheel asv-machine bench-quick bench-compare bench-history clean
.PRECIOUS: .venv/group-%
.NOTPARALLEL:

help:
	@awk -F':.*## ' '/^[a-z-]+:.*## / {printf "%-20s%s\n", $$1, $$2}' Makefile

$(UV):
	$(PYTHON) -m venv .venv
	$(PY) -m pip install --quiet --disable-pip-version-check "uv>=0.10"

.venv/group-%: pyproject.toml | $(UV)
	$(UV) pip install --quiet --python $(PY) --group $*
	@touch $@

.venv/built: .venv/group-build setup.py $(KERNELS)
	$(UV) pip install --python $(PY) --no-build-isolation --reinstall-package hosvd --editable .
	$(PY) -c "import hosvd; hosvd.show_config()"
	@touch $@

build: .venv/built ## compile the kernels and install the checkout in .venv

demo: .venv/group-demo build ## compress a hyperspectral cube to a file, and draw the result
	$(PY) examples/demo.py

# Several processes share the tests, and the threads of NumPy's BLAS would spin against each other. A test that asks
# for more threads than the default gets them all, however crowded the cores are (tests/conftest.py).
PYTEST = OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=2 $(PY) -m pytest --numprocesses $(JOBS) --dist worksteal

test: .venv/group-test build ## the tests, with the examples in the docs
	$(PYTEST) $(ARGS)

test-slow: .venv/group-test build ## the long tests
	$(PY) -m pytest -m slow $(ARGS)

# $(call test-variant,name,variables of the build,variables of the run,build options): builds and tests under build/name.
define test-variant
	mkdir -p build/$1/lib && find build/$1/lib -name "*.py" -delete
	$2 $(PY) setup.py --quiet build $4 --build-base build/$1 --build-lib build/$1/lib
	$3 PYTHONPATH="$(CURDIR)/build/$1/lib" $(PYTEST) --capture=sys $(ARGS)
endef

test-checked: .venv/group-test build ## the tests, with every index in the kernels checked
	$(call test-variant,checked,HOSVD_BOUNDSCHECK=1)

# The C++ runtime is preloaded so that ASan can intercept the exceptions of SciPy and matplotlib.
ASAN_BUILD = CC=gcc CFLAGS="-fsanitize=address -fno-omit-frame-pointer" LDFLAGS=-fsanitize=address
ASAN_RUN = ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:quarantine_size_mb=16 \
	LD_PRELOAD="$(shell gcc -print-file-name=libasan.so) libstdc++.so.6"

test-asan: .venv/group-test build ## the tests under AddressSanitizer (Linux, gcc)
	$(call test-variant,asan,$(ASAN_BUILD),$(ASAN_RUN),--debug)

test-clang: .venv/group-test build ## the tests, built by clang (needs its libomp)
	$(call test-variant,clang,CC=clang HOSVD_REQUIRE_OPENMP=1)

# mat-io needs a later NumPy and h5py than our lowest, so its tests are skipped there.
build/oldest/ready: pyproject.toml | $(UV)
	$(UV) venv --quiet --clear --python $(PY) $(@D)
	$(UV) pip compile --quiet --python $(@D) --resolution lowest-direct --no-deps \
		pyproject.toml --all-extras --group build --no-emit-package mat-io --output-file $(@D)/bounds.txt
	echo mat-io >$(@D)/excluded.txt
	$(UV) pip install --quiet --python $(@D) --requirements $(@D)/bounds.txt --group test --excludes $(@D)/excluded.txt
	@touch $@

build/newest/ready: pyproject.toml | $(UV)
	$(UV) venv --quiet --clear --python "$(NEWEST_PYTHON)" $(@D)
	$(UV) pip install --quiet --python $(@D) --requirements pyproject.toml --group test
	@touch $@

# $(call test-across,a,b): a wheel built in a is tested in b, as SciPy's LAPACK is bound at import.
define test-across
	$(UV) build --quiet --clear --python build/$1 --no-build-isolation --out-dir build/$1/dist
	$(UV) pip install --python build/$2 --reinstall-package hosvd build/$1/dist/*.whl
	build/$2/bin/python -c "import hosvd; hosvd.show_config()"
	PATH="$(CURDIR)/build/$2/bin:$$PATH" build/$2/bin/python -m pytest $(ARGS)
endef

test-oldest: build/oldest/ready build/newest/ready ## the tests on the oldest dependencies that we declare
	$(call test-across,newest,oldest)

test-newest: build/oldest/ready build/newest/ready ## the tests on NEWEST_PYTHON and the newest dependencies
	$(call test-across,oldest,newest)

test-free-threaded: | $(UV) ## the tests on FREE_THREADED_PYTHON, with the GIL off
	$(UV) venv --quiet --clear --python "$(FREE_THREADED_PYTHON)" build/free-threaded
	$(UV) build --quiet --python build/free-threaded --out-dir build/free-threaded/dist
	$(UV) pip install --quiet --python build/free-threaded --group test build/free-threaded/dist/*.whl
	build/free-threaded/bin/python -c "import hosvd, sys; hosvd.show_config(); assert not sys._is_gil_enabled()"
	PYTHON_GIL=0 PATH="$(CURDIR)/build/free-threaded/bin:$$PATH" build/free-threaded/bin/python -m pytest $(ARGS)

test-windows: .venv/group-build ## the tests on Windows' Python (needs micromamba, Wine, mingw-w64 and clang)
	bash tools/emulated.sh windows $(ARGS)

test-arm: .venv/group-build ## the tests on aarch64 (needs micromamba, QEMU and Debian's cross compiler)
	bash tools/emulated.sh arm $(ARGS)

# Arm has loops of its own; RISC-V stands for every processor that takes the plain ones.
cross-compile: ## compile the vector loops for other processors (needs Debian's cross compilers)
	for compiler in aarch64-linux-gnu-gcc riscv64-linux-gnu-gcc; do for bits in 32 64; do \
		for source in src/hosvd/_core/loops/*.c; do \
			$$compiler -O3 -Wall -Werror -DHOSVD_ISA=baseline -DHOSVD_BITS=$$bits -c $$source -o /dev/null || exit; \
		done; done; done

cross-macos: .venv/group-build ## build for macOS on Linux, and fail on a symbol that it would lack (needs micromamba)
	bash tools/macos.sh

lint: .venv/group-lint ## ruff, cython-lint, strict mypy and the import layers
	$(PY) -m ruff check .
	$(PY) -m ruff format --check .
	.venv/bin/cython-lint src
	$(PY) -m mypy
	PYTHONPATH=src .venv/bin/lint-imports --no-cache --no-logo

docs: .venv/group-docs ## the manual, in site/; a warning is an error
	NO_MKDOCS_2_WARNING=1 $(PY) -m mkdocs build --strict

wheel: .venv/group-wheel ## sdist and repaired wheel in dist/, tried in a clean environment (Linux)
	for platform in linux macos windows; do \
		.venv/bin/cibuildwheel --print-build-identifiers --platform $$platform || exit; done
	bash tools/wheel.sh $(ARGS)

asv-machine: .venv/group-bench
	$(PY) -m asv machine --yes >/dev/null 2>&1

# Forking saves an import for each benchmark, at the price of one thread.
bench-quick: asv-machine build ## each benchmark once; fails on a hard limit, never on time
	$(PY) -m asv run --python=same --quick --dry-run --launch-method forkserver --show-stderr $(ARGS)

# The benchmark of a new feature fails on BASE, and with it `asv continuous`. So the verdict comes from the table, in
# which + marks a worse figure and ! a new failure.
bench-compare: asv-machine ## fails if commit NEW is 1.5 times worse than BASE in a benchmark
	-$(PY) -m asv continuous --interleave-rounds --factor 1.5 --show-stderr $(ARGS) $(BASE) $(NEW)
	$(PY) -m asv compare --factor 1.5 --split $(BASE) $(NEW) >.asv/comparison.txt
	cat .asv/comparison.txt
	! grep '^| [+!] ' .asv/comparison.txt

bench-history: asv-machine ## add commit NEW to .asv/results, and draw them in .asv/html
	$(PY) -m asv machine --yes --machine "$(MACHINE)" >/dev/null
	$(PY) -m asv run --machine "$(MACHINE)" --show-stderr $(ARGS) "$(NEW)^!"
	$(PY) -m asv publish

clean: ## remove environments and everything built
	rm -rf .venv .asv/env .asv/html build dist site src/*.egg-info src/hosvd/_core/*.so
