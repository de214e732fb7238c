"""The CP model."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from hosvd._archive import Archive
from hosvd._arrays.dense import as_array, as_model_arrays, read_only
from hosvd._cp.new_rows import NewRows
from hosvd._labels.factors import align_components
from hosvd._model.base import Model
from hosvd._model.shrinkage import Shrinkage
from hosvd._objectives.loss_options import (
    MissingLoss,
    MissingLossWithLink,
    as_loss,
    check_loss,
    has_link,
    loss_name,
)
from hosvd._operands.base import Operand
from hosvd._operands.low_rank import CPValues
from hosvd._runtime.options import check_mode
from hosvd._runtime.typing import Array
from hosvd.losses import Loss


@dataclass(frozen=True, eq=False, repr=False)
class CP(Model):
    """A sum of weighted outer products of factor columns. ``weights, factors = model`` unpacks it.

    A fitted model is in normal form. Columns have length 1, and weights are real, non-negative and descending.
    In each column the entry of largest magnitude is real and positive, except in the last mode that is free to
    change sign, which carries the component's sign or phase. Non-negative, unimodal and fixed modes are not free to.
    Fixed factors are as they were given, and then the components keep their order. If every mode is fixed, the
    weights carry the signs, and may be negative or complex. The arrays are read-only.

    Attributes
    ----------
    weights : ndarray of shape (rank,)
        The size of each component.
    factors : tuple of ndarray of shape (I_n, rank)
        For each mode, a matrix with one column for each component.
    nonnegative : tuple of int
        The modes that were kept non-negative, as they are by `project`.
    loss : str or hosvd.losses.Loss
        The loss of the fit, which `project` uses too: a built-in one by its name. If it has a link, the weights and
        factors are on the link's scale, and `to_dense` and `predict` on the data's. A file holds only the name of your
        own loss; ``dataclasses.replace(model, loss=...)`` gives a loaded model its class back.
    relative_error : float
        ‖X − X̂‖ / ‖X‖ over the observed entries, whatever the loss, and weighted if `entry_weights` were given.
        NaN for a model built by hand.
    objective : float
        What the fit minimised and stopped on, which compares fits of the same data with the same options. For squares,
        it is `relative_error`, and for Huber's loss the same ratio with that loss in place of the squared residuals.
        For Poisson's it is the root of the deviance over the sum of the counts, and for others that of the mean loss.
        Penalties and shrinkage add their costs.
    shrinkage : Shrinkage or None
        The noise and the priors that were learnt from data with gaps or weights.
    converged : bool
        False if the fit stopped before it met its tolerance.
    history : ndarray of shape (n_iter,)
        The relative error after each iteration. It may rise where `objective` is something else.

    Raises
    ------
    ValueError
        If there are fewer than two factors, or one does not have a column for each weight.

    See Also
    --------
    CPD : The solver.
    factor_match_score : Compare two models.
    load : Open a saved model.

    Notes
    -----
    If the factors are frames and the weights a Series, here, in a pair ``(weights, factors)`` or in a solver's
    `fixed`, components go by name. They take the order of the first, and names that differ are refused. A model built
    from frames keeps the labels of their rows.

    Examples
    --------
    >>> import hosvd
    >>> model = hosvd.CP([10.0], [[[1.0], [2.0]], [[1.0], [0.0], [3.0]]])
    >>> model.to_dense().tolist()
    [[10.0, 0.0, 30.0], [20.0, 0.0, 60.0]]
    """

    weights: Array
    factors: tuple[Array, ...]
    _: KW_ONLY
    nonnegative: tuple[int, ...] = ()
    loss: str | Loss = "squares"

    _kind: ClassVar[str] = "cp"

    def __post_init__(self) -> None:
        self._set(loss=check_loss(self.loss))
        given = list(self.factors)
        weights, factors = align_components(self.weights, given, "the model")
        weights, factors = as_array(weights, "weights"), as_model_arrays(factors, "factors")
        widths = {factor.shape[1:] if factor.size else None for factor in factors}
        if len(factors) < 2 or weights.ndim != 1 or widths != {weights.shape}:
            raise ValueError(
                "a CP model needs 2 or more factor matrices with a column for each weight, got weights of shape "
                f"{weights.shape} and factors of shapes {[factor.shape for factor in factors]}"
            )
        if np.iscomplexobj(weights):
            weights, *factors = as_model_arrays([weights, *factors], "factors")
        nonnegative = tuple(check_mode("a mode in nonnegative", m, len(factors)) for m in self.nonnegative)
        self._set(weights=read_only(weights), factors=tuple(map(read_only, factors)), nonnegative=nonnegative)
        self._take_labels(given)
        super().__post_init__()

    @property
    def rank(self) -> int:
        """The number of components."""
        return len(self.weights)

    def _pair(self) -> tuple[Array, tuple[Array, ...]]:
        return self.weights, self.factors

    def _stored_numbers(self) -> int:
        return self.rank * (sum(self.shape) + 1)

    def _values(self) -> CPValues:
        return CPValues(self.weights, self.factors)

    @property
    def _inverse_link(self) -> Callable[[Array], Array] | None:
        return loss.inverse_link if has_link(loss := as_loss(self.loss)) else None

    def _rows_for(self, new: Operand, mode: int, shrinkage: Shrinkage | None) -> Array:
        problem = NewRows(self._values(), mode, new, mode in self.nonnegative, shrinkage)
        return problem.solve(as_loss(self.loss))

    def _contents(self) -> tuple[dict[str, Any], dict[str, Array]]:
        fields, arrays = super()._contents()
        fields |= {"order": len(self.factors), "nonnegative": self.nonnegative, "loss": loss_name(self.loss)}
        if isinstance(self.loss, Loss):
            fields["link"] = self._inverse_link is not None
        arrays |= {f"factor_{mode}": factor for mode, factor in enumerate(self.factors)}
        return fields, arrays | {"weights": self.weights}

    @classmethod
    def _arguments(cls, archive: Archive) -> dict[str, Any]:
        fields, arrays, loss = archive.fields, archive.arrays, archive.fields["loss"]
        if "link" in fields:  # which only a user's loss has
            loss = (MissingLossWithLink if fields["link"] else MissingLoss)(loss)
        factors = [arrays[f"factor_{mode}"] for mode in range(fields["order"])]
        return super()._arguments(archive) | {
            "weights": arrays["weights"],
            "factors": factors,
            "loss": loss,
            "nonnegative": fields["nonnegative"],
        }

    def __reduce__(self) -> tuple[Any, ...]:
        *call, state = super().__reduce__()
        return *call, state | {"loss": self.loss}
