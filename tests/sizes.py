"""Changing the package's block sizes and other settings by name, wherever they are defined or imported."""

import functools
import importlib
import re
from pathlib import Path

import hosvd

PACKAGE = Path(hosvd.__file__).parent


@functools.cache
def modules_with(name):
    """All are imported first: one that came later would copy the changed value, and keep it."""
    word = re.compile(rf"\b{name}\b".encode())
    paths = [path for path in PACKAGE.rglob("*.py") if word.search(path.read_bytes())]
    names = [".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts) for path in paths]
    modules = [importlib.import_module(each.removesuffix(".__init__")) for each in names]
    return [module for module in modules if name in vars(module)]


def change(monkeypatch, **values):
    """The compiled kernels read their sizes at import, and do not see this."""
    for name, value in values.items():
        assert modules_with(name), f"the package has no {name}"
        for module in modules_with(name):
            monkeypatch.setattr(module, name, value)
