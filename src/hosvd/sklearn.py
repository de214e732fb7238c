"""Tensor models in scikit-learn's pipelines and searches. This module needs the `sklearn` extra."""

from dataclasses import fields, is_dataclass, replace
from typing import Any, Self

import numpy as np

from hosvd._labels.labelled import Labelled, split_labels
from hosvd._linalg.products import unfold
from hosvd._objectives.components import column_lengths
from hosvd._parafac2.solver import PARAFAC2
from hosvd._runtime.optional import require
from hosvd._runtime.typing import Array
from hosvd._studies.arrays import with_nan_gaps
from hosvd._tucker.hosvd import HOSVD

require("sklearn", "hosvd.sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin  # noqa: E402
from sklearn.utils.validation import check_is_fitted  # noqa: E402

__all__ = ["TensorFeatures"]

PREFIX = "solver__"


class TensorFeatures(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """A transformer whose features are each sample's scores in a tensor model.

    Samples lie along the first mode, and NaN is a gap. The model is fitted to the training samples alone. Every
    sample, old or new, is then projected on it, so its scores do not depend on the others that come with it. They are
    in the data's units, as those of a PCA are: the rows of `project`, times the size of each component.

    Parameters
    ----------
    solver : CPD, HOOI, HOSVD or PARAFAC2
        Its options are parameters of the transformer, such as ``solver__rank``. With `PARAFAC2`, the samples may be a
        list of matrices of unequal length.

    Attributes
    ----------
    model_ : CP, Tucker or PARAFAC2Model
        The fitted model.

    See Also
    --------
    hosvd.Scaler : Centre and scale in an earlier step of the pipeline.

    Examples
    --------
    >>> import numpy as np, hosvd.sklearn
    >>> x = np.einsum("ir,jr,kr->ijk", *np.random.default_rng(0).random((3, 10, 2)))
    >>> hosvd.sklearn.TensorFeatures(hosvd.CPD(2)).fit(x[:7]).transform(x[7:]).shape
    (3, 2)
    """

    def __init__(self, solver: Any) -> None:
        self.solver = solver

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the solver to the samples `X`, of shape (n, I_2, ..., I_d). `y` is ignored."""
        if not is_dataclass(self.solver) or isinstance(self.solver, type) or not hasattr(self.solver, "fit"):
            raise TypeError(f"solver must be one such as hosvd.CPD(3), got {self.solver!r}")
        solver: Any = self.solver
        x, seen = _with_mask(X, solver)
        if isinstance(solver, HOSVD) and not _is_complete(seen):
            raise ValueError("X has gaps, which HOSVD cannot leave out: use HOOI, or fill them in")
        self.model_ = solver.fit(x) if _is_complete(seen) else solver.fit(x, mask=seen)
        core = getattr(self.model_, "core", None)
        self._sizes = np.abs(self.model_.weights) if core is None else column_lengths(unfold(core, 0).T)
        self._n_features_out = len(self._sizes)
        self.n_features_in_ = self.model_.shape[2 if isinstance(solver, PARAFAC2) else 1]
        return self

    def transform(self, X: Any) -> Array:
        """The scores of the samples `X`, with a row for each sample and a column for each component."""
        check_is_fitted(self)
        x, seen = _with_mask(X, self.solver)
        if not isinstance(x, list) and len(x.shape) != len(self.model_.shape):
            raise ValueError(
                f"X has shape {x.shape}, but must have the samples along the first of the modes of {self.model_.shape}"
            )
        # A mask brings in the model's shrinkage, which must not depend on whether some other sample has a gap.
        masked = getattr(self.model_, "shrinkage", None) is not None or not _is_complete(seen)
        scores: Array = np.asarray(self.model_.project(x, mask=seen if masked else None)) * self._sizes
        return scores

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The solver and, if `deep`, each of its options."""
        options = fields(self.solver) if deep and is_dataclass(self.solver) else ()
        return {"solver": self.solver} | {
            PREFIX + each.name: getattr(self.solver, each.name) for each in options
        }

    def set_params(self, **params: Any) -> Self:
        """Set the solver or its options. Solvers are immutable, so new options give a new one."""
        super().set_params(**{name: value for name, value in params.items() if not name.startswith(PREFIX)})
        if unknown := params.keys() - (known := self.get_params()).keys():
            raise ValueError(
                f"Invalid parameter {min(unknown)!r} for {self}. Valid parameters are: {list(known)}"
            )
        if options := {name.removeprefix(PREFIX): params[name] for name in params.keys() - {"solver"}}:
            self.solver = replace(self.solver, **options)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = True
        return tags


def _is_complete(seen: Any) -> bool:
    return all(map(_is_complete, seen)) if isinstance(seen, list) else seen is None or bool(seen.all())


def _with_mask(x: Any, solver: Any = None) -> tuple[Any, Any]:
    """Dense samples with their labels, and where they are observed. Sparse and `Observed` ones need no mask."""
    if isinstance(solver, PARAFAC2) and isinstance(x, list | tuple):
        pairs = list(map(_with_mask, x))
        return [values for values, _ in pairs], [seen for _, seen in pairs]
    if hasattr(split_labels(x)[0], "nnz"):
        return x, None
    values, modes = with_nan_gaps(x)
    return values if modes is None else Labelled._of(values, modes), ~np.isnan(values)
