"""Finding outlying slices: how hard each pulls on a CP model, and how badly it is fitted."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import orth

from hosvd._cp.diagnostics.held_out import misfit_of
from hosvd._cp.diagnostics.inputs import model_and_data
from hosvd._cp.model import CP
from hosvd._labels.labels import Labels
from hosvd._labels.modes import Mode, position_of
from hosvd._objectives.components import live_components
from hosvd._objectives.loss_options import as_loss, check_suits
from hosvd._operands.low_rank import CPValues
from hosvd._operands.subsets.cells import Cells
from hosvd._operands.subsets.convert import subsets_of
from hosvd._runtime.optional import require
from hosvd._runtime.threads import thread_scope
from hosvd._runtime.typing import Array
from hosvd.losses import Squares

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Influence:
    """What `influence` finds, one value for each slice. Pass it to `hosvd.plot.influence`.

    Both are pandas Series, indexed by label, if the model has labels.

    Attributes
    ----------
    leverage : ndarray or pandas.Series, of shape (I_n,)
        From 0 to 1: how far the slice's row of the factor lies from the others. Near 1, the slice has a component
        to itself. The leverages add up to the rank, less any components that are idle or dependent in this mode.
    residual : ndarray or pandas.Series, of shape (I_n,)
        The root mean square of the slice's residuals over its observed entries, in the units of the data, so that
        slices with more gaps do not look better. It is 0 if nothing is observed. Under a loss that is not
        additive, such as Poisson's, it is the root of the mean loss.
    """

    leverage: Any
    residual: Any

    def to_frame(self) -> "pd.DataFrame":
        """A table with the columns `leverage` and `residual`, indexed by the slices' labels or positions."""
        frame: pd.DataFrame = require("pandas", "a table").DataFrame(vars(self))
        return frame


def influence(
    model: Any,
    x: Any,
    mode: Mode = 0,
    mask: ArrayLike | None = None,
    *,
    entry_weights: ArrayLike | None = None,
    threads: int | None = None,
) -> Influence:
    """The leverage and the residual of each slice along a mode, such as each sample.

    A slice with a high residual holds something that the model lacks. One with a high leverage shapes the model more
    than the others do. One with both is likely to be bending the model to itself.

    Parameters
    ----------
    model : CP or (weights, factors)
        The model. In a pair, the weights may be None.
    x : array_like, sparse array or Observed, of the model's shape
        The tensor that it was fitted to. If it has labels, it is aligned with the model's.
    mode : int or name
        The mode whose slices are judged.
    mask : array_like of bool, of the model's shape, optional
        For dense `x`, true where it is observed.
    entry_weights : array_like, optional
        As in `CPD.fit`. Each squared residual is multiplied by its weight over the mean weight.
    threads : int, optional
        The number of threads; by default, all that this process may use.

    Returns
    -------
    Influence
        The leverages and the residuals.

    Raises
    ------
    TypeError, ValueError
        If `model` is not a CP model, its shape or labels differ from those of `x`, it has no such mode, or nothing
        is observed.

    See Also
    --------
    plot.influence : Draw one against the other.
    split_half : Whether the components depend on which slices are fitted.

    Examples
    --------
    >>> import numpy as np, hosvd
    >>> rng = np.random.default_rng(0)
    >>> x = np.einsum("ir,jr,kr->ijk", *rng.random((3, 10, 2)))
    >>> x[4] += 0.05 * rng.standard_normal((10, 10))
    >>> int(hosvd.influence(hosvd.CPD(2).fit(x), x).residual.argmax())
    4
    """
    loss = as_loss(model.loss if isinstance(model, CP) else "squares")
    with thread_scope(threads):
        (weights, factors), operand, modes = model_and_data(model, x, mask, entry_weights)
        # A loss of the residual alone is there to play down the very residuals that are looked for here.
        loss = Squares() if loss.additive else loss
        check_suits(loss, operand)
        position = position_of("mode", mode, modes, len(factors))
        subsets, cells = subsets_of(operand), Cells.everything(operand.shape)
        values = CPValues(weights * operand.scale, factors)
        sums = subsets.misfits(values, misfit_of(loss, subsets), cells, position)
        residual = np.sqrt(np.maximum(sums, 0) / np.maximum(subsets.counts(cells, position), 1))
        residual /= operand.scale if loss.additive else 1
        # The leverages are the diagonal of the projector onto the factor's columns.
        live = live_components(weights, operand.dtype)
        basis = orth(factors[position] * live, rcond=100 * operand.epsilon)
        leverage = np.sum(np.abs(basis) ** 2, 1)
    labels = modes[position] if modes else None
    return Influence(_by_label(leverage, labels, "leverage"), _by_label(residual, labels, "residual"))


def _by_label(values: Array, labels: Labels | None, name: str) -> Any:
    """Where pandas is not installed, the labels of a loaded model are a plain array, and so are these values."""
    if labels is None or isinstance(labels.values, np.ndarray):
        return values
    import pandas as pd

    return pd.Series(values, labels.index(), name=name)
