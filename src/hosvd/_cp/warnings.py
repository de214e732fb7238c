"""Signs that a fitted CP model should not be trusted."""

import numpy as np

from hosvd._cp.diagnostics.uniqueness import kruskal_condition
from hosvd._cp.model import CP
from hosvd._objectives.components import congruences, with_unit_columns
from hosvd._runtime.convergence import negligible_error, warn_convergence
from hosvd._runtime.typing import Array

# The cosine between two components below which they mostly cancel. The literature on degenerate
# models uses -0.8 to -0.9; the stricter one warns less often of components that are merely similar.
CANCELLING = -0.9


def cancelling_pair(model: CP) -> tuple[int, int, float] | None:
    """Two components that largely cancel, and their cosine.

    Where no best model of a rank exists, a fit's components grow without bound in opposite directions.
    """
    weights, factors = with_unit_columns(model.factors, model.dtype, model.weights)
    matter: Array = weights > 1e-4 * weights.max()
    cosines = congruences(factors, factors).real * np.outer(matter, matter)
    first, second = sorted(map(int, np.unravel_index(cosines.argmin(), cosines.shape)))
    if cosines.min() < CANCELLING and not _is_exact_and_unique(model):
        return first, second, float(cosines.min())
    return None


def warn_of_cancellation(model: CP) -> None:
    if pair := cancelling_pair(model):
        first, second, cosine = pair
        warn_convergence(
            f"components {first} and {second} largely cancel each other (cosine {cosine:.4f}), a sign that "
            f"they are diverging because the data has no best model of rank {model.rank}: do not interpret "
            "them, and try a lower rank or nonnegative=True"
        )


def _is_exact_and_unique(model: CP) -> bool:
    """Then the components are the data's own, however much they cancel."""
    try:
        return model.relative_error <= negligible_error(model.dtype) and kruskal_condition(model).holds
    except ValueError:  # too many subsets of columns to tell
        return False
