"""A model's factors and predictions as pandas objects."""

from typing import TYPE_CHECKING, Any

import numpy as np

from hosvd._labels.labels import UNKNOWN, Labels
from hosvd._labels.modes import Modes
from hosvd._model.dense import ModelValues
from hosvd._model.shrinkage import Shrinkage
from hosvd._runtime.optional import require
from hosvd._runtime.typing import Array

if TYPE_CHECKING:
    import pandas as pd


def factor_frame(rows: Array, labels: Labels | None) -> "pd.DataFrame":
    require("pandas", "a factor as a table")
    import pandas as pd

    columns = pd.RangeIndex(rows.shape[1], name="component")
    return pd.DataFrame(np.array(rows), None if labels is None else labels.index(), columns)


def predictions(
    values: ModelValues, modes: Modes, shrinkage: Shrinkage | None, table: Any
) -> "pd.Series[Any]":
    """The model's value for each row of `table`. A factor gains its typical row to serve unknown labels."""
    require("pandas", "predict")
    import pandas as pd

    from hosvd._labels.points import Points

    points, model = Points(table, modes), values.model
    factors = list(model[1])
    for mode, codes in enumerate(points.codes):
        if (unknown := codes == UNKNOWN).any():
            factor, prior = factors[mode], shrinkage._prior(mode) if shrinkage else None
            if factor is None or prior is None:
                raise points.unknown_label(mode)
            points.warn_of_likely_slips(mode)
            factors[mode] = np.vstack([factor, prior.mean.astype(factor.dtype)])
            codes[unknown] = len(factor)
    values = values._replace(model=type(model)(model[0], factors))  # type: ignore[arg-type]
    found: Any = values.at(points.codes) if len(points.index) else []
    return pd.Series(found, points.index, values.dtype, "prediction", copy=False)
