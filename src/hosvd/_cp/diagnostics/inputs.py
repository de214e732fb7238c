"""A CP model together with the data that it is judged on."""

from typing import Any

import numpy as np

from hosvd._cp.checks import check_components
from hosvd._labels.factors import modes_of_model
from hosvd._labels.matching import refuse_labels
from hosvd._labels.modes import Modes
from hosvd._labels.strip import modes_of_data, strip_labels
from hosvd._objectives.components import Components
from hosvd._operands.base import Operand
from hosvd._operands.convert import as_operand, check_observed


def model_and_data(
    model: Any, x: Any, mask: Any, weights: Any = None
) -> tuple[Components, Operand, Modes | None]:
    """The model's components, the data in the order of its modes and labels, and those labels."""
    components, modes = check_components(model, "model"), modes_of_model(model)
    if modes is None and modes_of_data(x) is not None:
        raise refuse_labels("x", "the model")
    x, mask, weights, _ = strip_labels(x, mask, weights, like=modes)
    like = np.dtype(np.complex64) if np.iscomplexobj(components.factors[0]) else None
    operand = as_operand(x, mask, like=like, weights=weights)
    check_observed(operand)
    if operand.shape != (shape := tuple(map(len, components.factors))):
        raise ValueError(f"x has shape {operand.shape}, but model has shape {shape}")
    return components, operand, modes
