"""Split-half validation: whether two independent halves of the data give the same components."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hosvd._cp.diagnostics.match import FactorMatch, recurrence
from hosvd._cp.model import CP
from hosvd._cp.solver import CPD
from hosvd._labels.factors import growing_modes, padded
from hosvd._labels.labelled import split_labels
from hosvd._labels.matching import match_rows, refuse_labels
from hosvd._labels.modes import Mode, Modes, position_of
from hosvd._labels.strip import strip_labels
from hosvd._operands.subsets.cells import Cells
from hosvd._operands.subsets.convert import subsets_of
from hosvd._runtime.options import make_generator
from hosvd._runtime.typing import Array, Seed


@dataclass(frozen=True, eq=False, repr=False)
class SplitHalf:
    """The outcome of `split_half`. Pass it to `hosvd.plot.split_half`.

    Attributes
    ----------
    models : tuple of two CP
        The fit of each half, with the labels of its slices.
    match : FactorMatch
        Which component of one model goes with which of the other, and the score of each pair. The mode that was
        split and any fixed modes are left out. A component without weight scores 0.
    halves : tuple of two ndarray of int
        The positions of each half's slices.
    mode : int
        The position of the mode that was split.
    """

    models: tuple[CP, CP]
    match: FactorMatch
    halves: tuple[Array, Array]
    mode: int

    @property
    def score(self) -> float:
        """The mean score of the pairs, from 0 to 1. Above 0.95 is commonly read as the same solution."""
        return self.match.score

    def __repr__(self) -> str:
        scores = ", ".join(f"{score:.3f}" for score in self.match.scores)
        return f"SplitHalf(score={self.score:.3f}, by component: {scores})"


def split_half(
    solver: CPD,
    x: Any,
    mode: Mode = 0,
    mask: ArrayLike | None = None,
    *,
    entry_weights: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    rng: Seed = 0,
) -> SplitHalf:
    """Fit two random halves of the slices along a mode, such as the samples, and compare their other factors.

    Real sources are in both halves. A component that fits noise or a few odd samples is in only one.

    Parameters
    ----------
    solver : CPD
        The rank and the options to try. A model as its `init` leads both halves to the same place, so leave it out.
    x : array_like, sparse array or Observed, of shape (I_1, ..., I_d)
        The tensor. An array on disk stays there.
    mode : int or name
        The mode to split.
    mask : array_like of bool, of shape (I_1, ..., I_d), optional
        For dense `x`, true where it is observed.
    entry_weights : array_like, optional
        How much each entry counts, as in `CPD.fit`.
    groups : array_like of shape (I_n,), optional
        A key for each slice. Slices with the same key, such as replicates, stay in the same half, so two distinct
        keys give a split of your own. A Series or a DataArray is aligned by label.
    rng : int, numpy.random.Generator or None
        The seed of the split.

    Returns
    -------
    SplitHalf
        The score, the two models and their pairing.

    Raises
    ------
    TypeError, ValueError
        If `solver` is not a `CPD`, there are not two slices or groups with observations, all other modes are fixed,
        or as `CPD.fit` would.

    Warns
    -----
    ConvergenceWarning
        As `CPD.fit` would, for either half.

    See Also
    --------
    plot.split_half : Draw the two models over each other.
    rank_scan : Choose the rank to try.

    References
    ----------
    R. A. Harshman and M. E. Lundy, "The PARAFAC model for three-way factor analysis and multidimensional scaling",
    in Research Methods for Multimode Data Analysis (1984).

    Examples
    --------
    >>> import numpy as np, hosvd
    >>> rng = np.random.default_rng(0)
    >>> x = np.einsum("ir,jr,kr->ijk", *rng.standard_normal((3, 12, 2))) + 0.05 * rng.standard_normal((12, 12, 12))
    >>> hosvd.split_half(hosvd.CPD(2), x).score > 0.99
    True
    """
    if not isinstance(solver, CPD):
        raise TypeError(f"solver must be a CPD, such as hosvd.CPD(3), got {solver!r}")
    generator = make_generator(rng)
    x, mask, entry_weights, modes = strip_labels(x, mask, entry_weights)
    solver = solver._by_position(modes)._with(checkpoint=None)  # A file serves one fit.
    with solver._scope():
        operand = solver._operand(x, mask, entry_weights)
        order = len(operand.shape)
        position = position_of("mode", mode, modes, order)
        assert isinstance(solver.fixed, tuple | dict)
        skipped = {position, *(position_of("a mode in fixed", each, None, order) for each in solver.fixed)}
        if len(skipped) == order:
            raise ValueError("every mode but the one that is split is fixed, which leaves nothing to compare")
        if isinstance(solver.init, tuple) and growing_modes(padded(solver.init[1], operand.shape)):
            raise ValueError(
                "init lacks rows for some slices of x: start from a fit of all of x, or leave it out"
            )
        subsets = subsets_of(operand)
        occupied = subsets.counts(Cells.everything(operand.shape), position) > 0
        halves = _halves(group_codes(groups, modes, position, len(occupied)), occupied, generator)
        first, second = (
            _for_slices(solver, operand.shape, position, half)
            ._fit(subsets.slices(position, half))
            ._labelled(modes and modes.take(position, half))
            for half in halves
        )
        return SplitHalf((first, second), recurrence(first, second, skipped), halves, position)


def group_codes(groups: Any, modes: Modes | None, mode: int, size: int) -> Array:
    """A number from 0 for each slice's group."""
    if groups is None:
        return np.arange(size)
    keys, own = split_labels(groups)
    if (keys := np.asarray(keys)).ndim == 1 and own is not None:
        if modes is None:
            raise refuse_labels("groups", "x")
        if own[0].name != modes[mode].name and own[0].name in modes.dims:
            raise ValueError(
                f"groups is for {own[0].name!r}, but the mode to split or resample is {modes[mode].name!r}"
            )
        if (rows := match_rows(modes[mode], own[0], "groups", "x")) is not None:
            keys = keys[rows]
    if keys.shape != (size,):
        raise ValueError(f"groups must have one key for each of the {size} slices, got shape {keys.shape}")
    # Keys of mixed types cannot be sorted, but their texts can.
    return np.unique(keys.astype(str) if keys.dtype == object else keys, return_inverse=True)[1]


def _halves(codes: Array, occupied: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Shuffle the groups, and cut them where the two sides are nearest to having equally many `occupied` slices."""
    sizes = np.bincount(codes, occupied)
    if np.count_nonzero(sizes) < 2:
        raise ValueError("a split needs two slices, or two groups of them, that have observations")
    shuffled = rng.permutation(len(sizes))
    cut = np.abs(np.cumsum(sizes[shuffled]) - sizes.sum() / 2).argmin() + 1
    chosen = np.isin(codes, shuffled[:cut])
    with_first = chosen == chosen[0]
    return np.flatnonzero(with_first), np.flatnonzero(~with_first)


def _for_slices(solver: CPD, shape: tuple[int, ...], mode: int, rows: Array) -> CPD:
    """The solver with only these rows of any factor that it was given for `mode`."""

    def cut(factor: Any, its_mode: int) -> Any:
        if its_mode % len(shape) != mode:
            return factor
        if len(factor) != shape[mode]:
            raise ValueError(
                f"fixed[{its_mode}] has {len(factor)} rows, but that mode has length {shape[mode]}"
            )
        return factor[rows]

    init = solver.init
    fixed: Any = solver.fixed
    if isinstance(init, tuple):
        init = init[0], [cut(factor, each) for each, factor in enumerate(init[1])]
    if isinstance(fixed, Mapping):
        fixed = {each: cut(factor, each) for each, factor in fixed.items()}
    return replace(solver, init=init, fixed=fixed)
