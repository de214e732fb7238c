"""Another program's weights and factors as a model of ours."""

from collections.abc import Sequence

import numpy as np

from hosvd._cp.checks import check_pair
from hosvd._cp.model import CP
from hosvd._objectives.components import normal_form, with_unit_columns
from hosvd._runtime.typing import Array


def as_cp(weights: Array, factors: Sequence[Array], name: str) -> CP:
    """The same tensor in our normal form, with unit columns and descending weights."""
    weights, factors = check_pair((weights, factors), name)
    with np.errstate(all="ignore"):
        components = with_unit_columns(factors, np.result_type(weights, *factors), weights)
    if not np.isfinite(components.weights).all():
        raise ValueError(f"a component of {name} is too large for double precision: scale it down")
    weights, factors = normal_form(components, range(len(factors)))
    return CP(weights, tuple(factors))
