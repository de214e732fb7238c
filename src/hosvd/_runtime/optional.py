"""Optional libraries: importing one when it is needed, and knowing its objects without importing it."""

import functools
import importlib
from typing import Any


def require(module: str, purpose: str, extra: str | None = "tables") -> Any:
    """Import an optional library, or say which of our extras brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        other_way = f", or install hosvd with its extra [{extra}]" if extra else ""
        raise ModuleNotFoundError(
            f"{purpose} needs {package}: pip install {package}{other_way}", name=package
        ) from error


def is_instance(value: object, package: str, *classes: str) -> bool:
    """Whether `value` is of one of a package's classes, or of a subclass. The package is not imported."""
    kind: type = type(value)
    return _is_subclass(kind, package, classes)


@functools.lru_cache(maxsize=1024)
def _is_subclass(kind: type, package: str, classes: tuple[str, ...]) -> bool:
    return any(
        base.__name__ in classes and base.__module__.partition(".")[0] == package for base in kind.__mro__
    )
