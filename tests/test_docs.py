"""Runs the examples of the manual and of the docstrings.

The `python` blocks of a page run in order, in one namespace, in a temporary folder. A comment on the line
above a block changes that: `<!-- needs data -->` links the outside data sets as `data/` and skips the rest of
the page without them, and `<!-- not run -->` only compiles the block.
"""

import doctest
import importlib
import os
import pkgutil
import re
import shutil
import sys
import textwrap
from pathlib import Path

import matplotlib
import pytest

import hosvd

ROOT = Path(__file__).resolve().parents[1]
BLOCK = re.compile(
    r"^(?: *<!-- (?P<note>needs data|not run) -->\n+)?(?P<indent> *)```python\n(?P<code>.*?)^(?P=indent)```$",
    re.MULTILINE | re.DOTALL,
)


def python_blocks(text):
    """Each block's note, and its code behind blank lines, so that tracebacks give the page's line numbers."""
    for block in BLOCK.finditer(text):
        yield block["note"], "\n" * text.count("\n", 0, block.start("code")) + textwrap.dedent(block["code"])


def docstring_examples():
    names = [module.name for module in pkgutil.walk_packages(hosvd.__path__, "hosvd.")]
    starting = ("__main__", "_comm.mpi")  # importing these would start the command, or MPI
    modules = [importlib.import_module(name) for name in ["hosvd", *names] if not name.endswith(starting)]
    return [test for module in modules for test in doctest.DocTestFinder().find(module) if test.examples]


PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in page.read_text(encoding="utf-8")
]


@pytest.fixture(autouse=True)
def _scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")


def test_blocks_are_found_with_their_notes_and_lines():
    text = "```python\na\n```\n\n```sh\nb\n```\n\n<!-- not run -->\n  ```python\n  c\n  ```\n"
    assert list(python_blocks(text)) == [(None, "\na\n"), ("not run", "\n" * 10 + "c\n")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, request):
    text = page.read_text(encoding="utf-8")
    blocks = list(python_blocks(text))
    assert len(blocks) == text.count("```python"), "a block is malformed, and would not be run"
    assert text.count("```") % 2 == 0, "a block has lost one of its fences"
    namespace = {"__name__": "__main__"}
    for note, source in blocks:
        code = compile(source, str(page), "exec")
        if note == "needs data" and not Path("data").exists():
            # On Windows, links need privileges.
            provide = shutil.copytree if sys.platform == "win32" else os.symlink
            provide(request.getfixturevalue("data"), "data")
        if note != "not run":
            exec(code, namespace)


@pytest.mark.parametrize("example", docstring_examples(), ids=lambda example: example.name)
def test_docstring(example):
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
    assert runner.run(example).failed == 0


def test_public_names_are_in_the_api_page():
    documented = set(
        re.findall(r"^::: hosvd\.(\w+)", (ROOT / "docs/api.md").read_text("utf-8"), re.MULTILINE)
    )
    assert set(hosvd.__all__) <= documented
