"""Tucker and CP decompositions of dense, sparse and distributed tensors."""

from importlib.metadata import version as _version

from hosvd._config import show_config
from hosvd._load import load
from hosvd._runtime.convergence import ConvergenceWarning

__version__ = _version("hosvd")

__all__ = [
    "ConvergenceWarning",
    "load",
    "show_config",
]
