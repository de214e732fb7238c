"""The Tucker model."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar

import numpy as np

from hosvd._archive import Archive
from hosvd._arrays.dense import as_array, as_model_arrays, is_ready, read_only
from hosvd._fit.loop import minimise
from hosvd._fit.monitor import Monitor
from hosvd._fit.objective import Iterate
from hosvd._fit.stopping import StoppingRule
from hosvd._labels.factors import align_with_core
from hosvd._linalg.products import mode_product, row_gram
from hosvd._model.base import Model
from hosvd._model.shrinkage import Shrinkage
from hosvd._model.solver import IterativeSolver
from hosvd._operands.base import Operand
from hosvd._operands.dense.operand import DenseOperand
from hosvd._operands.low_rank import TuckerValues
from hosvd._runtime.convergence import warn_convergence
from hosvd._runtime.options import check_mode, check_number
from hosvd._runtime.progress import progress_scope
from hosvd._runtime.threads import thread_scope
from hosvd._runtime.typing import Array, Bases, DType, Shape
from hosvd._tucker.new_rows import best_rows
from hosvd._tucker.projections import Projection
from hosvd._tucker.ranks import Rank, check_rank, core_shape, rank_by_position, rank_per_mode, trimmed_shape


def identity(size: int, dtype: DType) -> Array:
    """A read-only identity matrix that takes memory in proportion to `size`, not to its square."""
    diagonals = np.zeros(2 * size - 1, dtype)
    diagonals[size - 1] = 1
    return np.lib.stride_tricks.sliding_window_view(diagonals, size)[::-1]


@dataclass(frozen=True, eq=False, repr=False)
class Tucker(Model):
    """A core times one factor along each mode. ``core, factors = model`` unpacks it.

    From `HOSVD` and `HOOI`, each factor has orthonormal columns, in which the entry of largest magnitude is real and
    positive. From `NonnegativeTucker`, the columns have length 1, and are in descending order of the norms of their
    slices of the core. The arrays are read-only.

    Attributes
    ----------
    core : ndarray of shape (R_1, ..., R_d)
        The core tensor.
    factors : tuple of ndarray of shape (I_n, R_n)
        For each mode, a matrix with a column for each component; the identity for a mode left whole.
    singular_values : tuple of 1-D ndarray
        For each mode, the singular values that the solver saw, descending. Empty for a non-negative model.
    whole_modes : tuple of int
        The modes left whole.
    nonnegative : bool
        Whether the core and the factors were kept non-negative, as they are by `project` and `truncate`.
    masked : bool
        Whether the data had gaps or unequal weights.
    relative_error : float
        ‖X − X̂‖ / ‖X‖ over the observed entries, and weighted if `entry_weights` were given.
        NaN for a model built by hand.
    objective : float
        What the fit minimised and stopped on: `relative_error`, raised by the cost of the priors if there was
        shrinkage. It compares fits of the same data with the same options.
    shrinkage : Shrinkage or None
        The noise and the priors that were learnt from data with gaps or weights.
    converged : bool
        False if the fit stopped before it met its tolerance, or if a cap on the ranks kept `HOSVD` from `max_error`.
    history : ndarray of shape (n_iter,)
        The relative error after each iteration. With shrinkage it may rise.

    Raises
    ------
    ValueError
        If the core has fewer than two modes, or a factor does not have a column for each index of its mode.

    See Also
    --------
    HOSVD, HOOI, NonnegativeTucker : The solvers.
    load : Open a saved model.

    Notes
    -----
    The identity of a mode left whole takes no memory, and does not count against the compression ratio.

    Among a column's entries within 0.01% of the largest, the first sets its sign, so that rounding does not decide a
    tie.

    A model built from frames keeps the labels of their rows. Their columns are ordered as the core's labels, if it
    has any.

    The `singular_values` of the sequential HOSVD and of HOOI are those of the projected tensors that they saw; with
    gaps, HOOI reports those of its core. A sketched mode may have only its leading values, among them all that it
    keeps.

    Examples
    --------
    >>> import hosvd
    >>> model = hosvd.Tucker([[5.0]], [[[0.6], [0.8]], [[1.0], [0.0]]])
    >>> model.to_dense().tolist()
    [[3.0, 0.0], [4.0, 0.0]]
    """

    core: Array
    factors: tuple[Array, ...]
    _: KW_ONLY
    singular_values: tuple[Array, ...] = ()
    whole_modes: tuple[int, ...] = ()
    nonnegative: bool = False
    masked: bool = False

    _kind: ClassVar[str] = "tucker"

    def __post_init__(self) -> None:
        core, *factors = given = [self.core, *self.factors]
        are_plain = all(is_ready(array) and array.dtype == core.dtype for array in given)  # as a solver's are
        if not are_plain:
            core, *factors = as_model_arrays([core, *align_with_core(core, factors)], "core and factors")
        widths = [factor.shape[1:] for factor in factors]
        if core.ndim < 2 or not core.size or widths != [(width,) for width in core.shape]:
            raise ValueError(
                "a Tucker model needs a core of 2 or more modes, and for each a matrix with as many columns, got "
                f"a core of shape {core.shape} and factors of shapes {[factor.shape for factor in factors]}"
            )
        self._set(
            core=read_only(core),
            factors=tuple(map(read_only, factors)),
            singular_values=tuple(read_only(as_array(s, "singular_values")) for s in self.singular_values),
            whole_modes=tuple(check_mode("a mode in whole_modes", m, core.ndim) for m in self.whole_modes),
        )
        for mode in self.whole_modes:
            if len(factors[mode]) != core.shape[mode] or (factors[mode].diagonal() != 1).any():
                raise ValueError(f"mode {mode} is among whole_modes, so its factor must be the identity")
        if not are_plain:
            self._take_labels(given[1:])
        super().__post_init__()

    @classmethod
    def _of_operand(
        cls, operand: Operand, core: Array, bases: Bases, spectra: Sequence[Array], **fields: Any
    ) -> "Tucker":
        """The model of the user's data, from a fit to its operand."""
        real = core.real.dtype
        values = tuple(operand.unscale(each).astype(real, copy=False) for each in spectra)
        core = np.divide(core, operand.scale, order="C")
        return cls(**_core_and_factors(core, bases), singular_values=values, **fields)

    @property
    def rank(self) -> Shape:
        """The shape of the core."""
        return self.core.shape

    def truncate(
        self, rank: Rank | None = None, *, max_error: float | None = None, threads: int | None = None
    ) -> "Tucker":
        """The model cut to smaller ranks, without the data. For a classical HOSVD, that equals a new fit.

        A non-negative model gives the nearest non-negative one of those ranks, which takes a fit of its own.

        Parameters
        ----------
        rank : int, sequence of int or None, or dict, optional
            One for all modes, or one for each; None leaves a mode as it is. A dict gives the ranks of some modes,
            by name or position. Larger ranks are clamped.
        max_error : float, optional
            The relative error from the original data to cut down to, which includes the model's own. Modes left whole
            stay so. `rank` then caps the ranks; if that misses the error, the model has ``converged=False``.
        threads : int, optional
            The number of threads; by default, all that this process may use.

        Returns
        -------
        Tucker
            A model whose `relative_error` includes what was cut. It is NaN if the data had gaps or weights, or the
            factors are not orthonormal, since that error cannot be known without the data. Any `shrinkage` is cut to
            match, or dropped if the factors are not orthonormal.

        Raises
        ------
        ValueError
            If a rank is below 1, or there is not one for each mode; or if `max_error` is below the model's own error,
            or cannot be known without the data.
        TypeError
            If neither `rank` nor `max_error` is given.

        Warns
        -----
        ConvergenceWarning
            If the cap that `rank` sets keeps the model from meeting `max_error`.

        Examples
        --------
        >>> import numpy as np, hosvd
        >>> model = hosvd.HOSVD().fit(np.diag([4.0, 3.0])).truncate(1)
        >>> model.rank, round(model.relative_error, 6)
        ((1, 1), 0.6)
        """
        if rank is None and max_error is None:
            raise TypeError("truncate needs a rank, a max_error or both")
        with thread_scope(threads):
            model = self._as_hosvd()
            if max_error is not None:
                self._check_reachable(check_number("max_error", max_error, below=1), model.relative_error)
            if rank is not None:
                ranks = rank_per_mode(rank_by_position(check_rank(rank), self._modes), self.rank)
                if self.nonnegative:
                    return self if core_shape(self.rank, ranks) == self.rank else model._refitted(ranks)
                model = model._cut(ranks)
            if max_error is None:
                return model
            if model.relative_error > max_error:
                warn_convergence(
                    f"max_error={max_error:g} is not met: at rank {model.rank} the relative error is "
                    f"{model.relative_error:.3g}. Raise rank, or leave it out"
                )
                return replace(model, converged=False)
            return model._cut(model._ranks_for(max_error))

    def _as_hosvd(self) -> "Tucker":
        """The model itself if its factors are orthonormal, and otherwise the same tensor in such factors."""
        bases, tolerance = self._bases(), float(np.finfo(self.dtype).eps) ** 0.5
        grams = (row_gram(basis.T) for basis in bases if basis is not None)
        if not self.nonnegative and all(np.allclose(g, np.eye(len(g)), 0, tolerance) for g in grams):
            return self
        from hosvd._tucker.completion import orthonormalised  # late, since most models never need it

        core, bases, spectra = orthonormalised(Iterate(Projection(self.core, bases, []), 0, 0)).state
        return Tucker(
            **_core_and_factors(core, bases),
            singular_values=tuple(spectra),
            masked=self.masked,
            _modes=self._modes,
        )

    def _refitted(self, ranks: Sequence[int | None]) -> "Tucker":
        """The nearest non-negative model to this one, which is a HOSVD."""
        from hosvd._tucker.nonnegative_starts import NonnegativeStarts
        from hosvd._tucker.nonnegative_sweeps import CompleteSweeps, normal_form

        whole, bases = DenseOperand.scaled(self.core, "core"), self._bases()
        subspaces = [
            basis[:, :rank] if basis is not None else whole.subspace(mode, rank).vectors if rank else None
            for mode, (basis, rank) in enumerate(zip(bases, ranks, strict=True))
        ]
        starts = NonnegativeStarts(CompleteSweeps(whole, bases), subspaces, np.random.default_rng(0))
        rule = StoppingRule.default(self.dtype, False, 1, 1)
        with progress_scope(False):
            monitor = Monitor("truncate", IterativeSolver.max_iter, rule)
            core, factors, _ = normal_form(minimise(starts.objective, starts.entrants(None), monitor))
        fields = {"masked": self.masked, "converged": monitor.converged, "_modes": self._modes}
        return self._of_operand(whole, core.astype(self.dtype), factors, (), nonnegative=True, **fields)

    def _check_reachable(self, max_error: float, own_error: float) -> None:
        if self.masked or math.isnan(own_error):
            cause = "has no known error" if math.isnan(self.relative_error) else "is not orthonormal"
            cause = "was fitted to data with gaps or weights" if self.masked else cause
            raise ValueError(
                f"max_error cannot be judged without the data, since this model {cause}: give a rank"
            )
        if max_error < self.relative_error:
            raise ValueError(
                f"max_error={max_error:g} is below this model's own error of {self.relative_error:.3g}: "
                "fit the data again"
            )

    def _ranks_for(self, max_error: float) -> Shape:
        """The core holds 1 - error^2 of the data's squared norm, and what is cut from it adds to the squared error."""
        # This leaves room for rounding.
        aim = max(max_error * (1 - 1e-6) - 16 * float(np.finfo(self.dtype).eps), 0)
        core = DenseOperand.scaled(self.core, "core")
        share = (aim**2 - self.relative_error**2) / (1 - self.relative_error**2)
        sizes = {mode: size for mode, size in enumerate(self.shape) if mode not in self.whole_modes}
        return trimmed_shape(self.core * core.scale, sizes, share * core.squared_norm)

    def _cut(self, ranks: Sequence[int | None]) -> "Tucker":
        core, bases = self.core, self._bases()
        whole = DenseOperand.scaled(core, "core")
        for mode in self.whole_modes:
            if (width := ranks[mode]) is not None and width < core.shape[mode]:
                bases[mode] = basis = whole.subspace(mode, width).vectors
                core = mode_product(core, basis.conj(), mode)
        corner = core[tuple(map(slice, ranks))].copy()
        bases = [None if b is None else b[:, :width].copy() for b, width in zip(bases, ranks, strict=True)]
        # What is cut is orthogonal to the old residual, and the old core holds 1 - error^2 of the squared norm.
        inner = [
            bases[mode] if mode in self.whole_modes else np.eye(*sizes, dtype=self.dtype)
            for mode, sizes in enumerate(zip(self.rank, corner.shape, strict=True))
        ]
        cut = whole.relative(whole.tucker_distance(corner * whole.scale, inner))
        error = math.hypot(self.relative_error, cut * math.sqrt(max(0, 1 - self.relative_error**2)))
        return type(self)(
            **_core_and_factors(corner, bases),
            singular_values=self.singular_values,
            relative_error=math.nan if self.masked and corner.shape != self.rank else error,
            masked=self.masked,
            shrinkage=self.shrinkage and self.shrinkage._cut(corner.shape),
            converged=self.converged,
            _modes=self._modes,
        )

    def _bases(self) -> list[Array | None]:
        return [None if mode in self.whole_modes else factor for mode, factor in enumerate(self.factors)]

    def _pair(self) -> tuple[Array, tuple[Array, ...]]:
        return self.core, self.factors

    def _stored_numbers(self) -> int:
        return self.core.size + sum(basis.size for basis in self._bases() if basis is not None)

    def _values(self) -> TuckerValues:
        return TuckerValues(self.core, self._bases())

    def _rows_for(self, new: Operand, mode: int, shrinkage: Shrinkage | None) -> Array:
        prior = shrinkage._prior(mode) if shrinkage else None
        noise = shrinkage._variance(new.scale) if shrinkage else 0.0
        return best_rows(new, self._values(), mode, prior, noise, self.nonnegative)

    def _contents(self) -> tuple[dict[str, Any], dict[str, Array]]:
        fields, arrays = super()._contents()
        fields |= {
            "whole_modes": self.whole_modes,
            "masked": self.masked,
            "spectra": len(self.singular_values),
        }
        if self.nonnegative:
            fields["nonnegative"] = True
        arrays |= {f"factor_{mode}": basis for mode, basis in enumerate(self._bases()) if basis is not None}
        arrays |= {f"singular_values_{mode}": values for mode, values in enumerate(self.singular_values)}
        return fields, arrays | {"core": self.core}

    @classmethod
    def _arguments(cls, archive: Archive) -> dict[str, Any]:
        fields, arrays = archive.fields, archive.arrays
        core = arrays["core"]
        bases = [None if m in fields["whole_modes"] else arrays[f"factor_{m}"] for m in range(core.ndim)]
        spectra = [arrays[f"singular_values_{mode}"] for mode in range(fields["spectra"])]
        flags = {"masked": fields["masked"], "nonnegative": fields.get("nonnegative", False)}
        return (
            super()._arguments(archive)
            | _core_and_factors(core, bases)
            | {"singular_values": spectra}
            | flags
        )


def _core_and_factors(core: Array, bases: Bases) -> dict[str, Any]:
    """The constructor's arguments for factors among which None stands for a mode left whole."""
    factors = [identity(n, core.dtype) if b is None else b for n, b in zip(core.shape, bases, strict=True)]
    whole_modes = tuple(mode for mode, basis in enumerate(bases) if basis is None)
    return {"core": np.ascontiguousarray(core), "factors": factors, "whole_modes": whole_modes}
