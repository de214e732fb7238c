name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  checks:
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm]
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: bash .ci/run

  variants:
    name: make ${{ matrix.target }}
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        target: [test-oldest, test-newest, test-free-threaded, test-clang, test-asan, test-checked, cross-compile, cross-macos]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          # The last one is `python3`.
          python-version: |
            3.14t
            3.14
            3.11
      - if: matrix.target == 'test-clang'
        run: sudo apt-get update && sudo apt-get install --yes clang libomp-dev
      - if: matrix.target == 'cross-compile'
        run: sudo apt-get update && sudo apt-get install --yes gcc-aarch64-linux-gnu gcc-riscv64-linux-gnu
      - if: matrix.target == 'cross-macos'
        uses: mamba-org/setup-micromamba@v3
        with:
          init-shell: none
      - run: make ${{ matrix.target }} NEWEST_PYTHON=python3.14

  slow:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make demo test-slow

  windows:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v3
        with:
          init-shell: none
      - run: sudo apt-get update && sudo apt-get install --yes wine wine64 gcc-mingw-w64-x86-64 clang
      - run: make test-windows
