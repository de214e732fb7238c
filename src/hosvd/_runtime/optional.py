"""Optional libraries: importing one when it is needed, and knowing its objects without importing it."""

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
    return any(
        kind.__name__ in classes and kind.__module__.partition(".")[0] == package
        for kind in type(value).__mro__
    )
