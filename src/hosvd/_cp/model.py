"""The CP model."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np

from hosvd._archive import Archive
from hosvd._linalg.products import khatri_rao_halves, matmul
from hosvd._model.base import Model, read_only
from hosvd._objectives.components import Components, with_unit_columns
from hosvd._operands.base import Operand
from hosvd._operands.convert import as_array, as_model_arrays
from hosvd._operands.sparse.model_values import cp_values
from hosvd._runtime.convergence import Monitor
from hosvd._runtime.options import check_mode
from hosvd._runtime.typing import Array


@dataclass(frozen=True, eq=False, repr=False)
class CP(Model):
    """A sum of weighted outer products of factor columns. `weights, factors = model` unpacks it.

    Columns have length 1, and weights are real, non-negative and descending. In each column the entry of
    largest magnitude is real and positive, except in the last mode that is neither non-negative nor fixed,
    which carries the component's sign or phase. Fixed factors are as they were given, and then the
    components keep their order. The arrays are read-only.

    Attributes:
        weights: One for each component.
        factors: For each mode, a matrix with one column for each component.
        nonnegative: The modes that were kept non-negative, as they are by `project`.
    """

    weights: Array
    factors: tuple[Array, ...]
    _: KW_ONLY
    nonnegative: tuple[int, ...] = ()

    _kind: ClassVar[str] = "cp"

    def __post_init__(self) -> None:
        super().__post_init__()
        factors = as_model_arrays(list(self.factors), "factors")
        weights = as_array(self.weights, "weights")
        if (
            len(factors) < 2
            or weights.ndim != 1
            or {f.shape[1:] for f in factors} != {weights.shape}
            or not all(f.size for f in factors)
        ):
            raise ValueError(
                "a CP model needs 2 or more factor matrices with a column for each weight, got weights of shape "
                f"{weights.shape} and factors of shapes {[factor.shape for factor in factors]}"
            )
        if np.iscomplexobj(weights):
            weights, *factors = as_model_arrays([weights, *factors], "factors")
        self._set(
            weights=read_only(weights),
            factors=tuple(map(read_only, factors)),
            nonnegative=tuple(check_mode("a mode in nonnegative", m, len(factors)) for m in self.nonnegative),
        )

    @classmethod
    def _of_fit(cls, operand: Operand, fit: Components, monitor: Monitor, **fields: Any) -> Self:
        """The model of the user's data, from a fit to its operand."""
        dtype = operand.dtype if np.iscomplexobj(fit.weights) else np.finfo(operand.dtype).dtype
        return cls(
            operand.unscale(fit.weights).astype(dtype),
            tuple(fit.factors),
            relative_error=monitor.history[-1],
            converged=monitor.converged,
            history=np.array(monitor.history),
            **fields,
        )

    @property
    def rank(self) -> int:
        """The number of components."""
        return len(self.weights)

    def __repr__(self) -> str:
        return self._describe(self.rank)

    def _pair(self) -> tuple[Array, tuple[Array, ...]]:
        return self.weights, self.factors

    def _stored_numbers(self) -> int:
        return self.rank * (sum(self.shape) + 1)

    def _rebuild(self, rows: Sequence[slice | Array]) -> Array:
        factors = [factor[row] for factor, row in zip(self.factors, rows, strict=True)]
        _, left, right = khatri_rao_halves(self.weights.astype(self.dtype), factors)
        return matmul(left, right).reshape([len(factor) for factor in factors])

    def _values_at(self, points: Sequence[Array]) -> Array:
        return cp_values(self.weights, self.factors, points)

    def _rows_for(self, new: Operand, mode: int) -> Array:
        others = [np.ones((1, self.rank)) if m == mode else factor for m, factor in enumerate(self.factors)]
        lengths, factors = with_unit_columns(others, new.dtype)
        weights = lengths * self.weights
        factors[mode] = np.zeros((new.shape[mode], self.rank), new.dtype)
        # A component whose weight is mere rounding explains nothing, and must not take a share.
        live = np.abs(weights) > 100 * np.finfo(self.dtype).eps * np.abs(weights).max()
        factors[mode - 1] = factors[mode - 1] * live
        equations = new.normal_equations(factors, mode)
        if mode in self.nonnegative and new.dtype.kind == "c":
            raise ValueError(f"new is complex, but mode={mode} of this model is non-negative")
        rows = equations.solve_nonnegative() if mode in self.nonnegative else equations.solve()
        return (rows / np.where(live, weights * new.scale, np.inf)).astype(new.dtype)

    def _contents(self) -> tuple[dict[str, Any], dict[str, Array]]:
        arrays = {"weights": self.weights} | {f"factor_{mode}": f for mode, f in enumerate(self.factors)}
        return {"order": len(self.factors), "nonnegative": self.nonnegative}, arrays

    @classmethod
    def _arguments(cls, archive: Archive) -> dict[str, Any]:
        factors = [archive.arrays[f"factor_{mode}"] for mode in range(archive.fields["order"])]
        return {
            "weights": archive.arrays["weights"],
            "factors": factors,
            "nonnegative": archive.fields["nonnegative"],
        }
