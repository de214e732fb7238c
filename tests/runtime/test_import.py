import ast
import importlib
import subprocess
import sys
from pathlib import Path

import pytest

import hosvd
from hosvd._core import machine


def printed(code):
    return subprocess.run(
        [sys.executable, "-c", code], check=True, capture_output=True, text=True
    ).stdout.split()


def test_importing_loads_no_library_that_few_calls_need():
    loaded = printed("import sys; from hosvd import *; print(*sys.modules)")
    rare = {"scipy.optimize", "scipy.special", "scipy.fft", "scipy.io", "pandas", "matplotlib", "tqdm"}
    assert not rare & set(loaded)


def test_a_solver_loads_only_its_own_part_of_the_package():
    loaded = printed("import sys, hosvd; hosvd.HOSVD(1).fit([[1, 2]]), hosvd.CPD; print(*sys.modules)")
    assert not {"scipy.sparse", "hosvd.distributed", "hosvd.plot", "hosvd._compress", "hosvd._io"} & set(
        loaded
    )


def test_the_engine_does_not_slow_xarray_down():
    pytest.importorskip("xarray")
    assert "hosvd._linalg" not in printed("import sys, hosvd._engine; print(*sys.modules)")


def test_type_checkers_see_the_names_that_programs_get():
    tree = ast.parse(Path(hosvd.__file__).read_text())
    checked = next(node for node in tree.body if isinstance(node, ast.If)).body
    homes = {
        name.name: node.module for node in checked if isinstance(node, ast.ImportFrom) for name in node.names
    }
    assert set(homes) == set(hosvd.__all__) <= set(dir(hosvd))
    assert all(getattr(hosvd, name) is getattr(importlib.import_module(homes[name]), name) for name in homes)
    assert not hasattr(hosvd, "missing")


def test_threads_may_be_the_first_to_use_each_name():
    code = """
import concurrent.futures, hosvd
with concurrent.futures.ThreadPoolExecutor(16) as pool:
    print(len(list(pool.map(lambda name: getattr(hosvd, name), hosvd.__all__))))
"""
    assert printed(code) == [str(len(hosvd.__all__))]


def test_the_instruction_set_is_chosen_before_any_name_is_used(monkeypatch):
    slowest = machine.instruction_sets()[0]
    monkeypatch.setenv("HOSVD_ISA", slowest)
    assert printed("import hosvd; print(hosvd._core.machine.instruction_set())") == [slowest]


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_child_forked_before_any_name_is_used_has_one_thread():
    code = "import os, hosvd; os.wait() if os.fork() else hosvd.show_config()"
    words = printed(code)
    assert words[words.index("threads:") + 1] == "1"
