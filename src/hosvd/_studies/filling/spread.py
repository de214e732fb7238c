"""How large errors are: as a product of factors, one for each kind of group that an entry belongs to."""

import numpy as np

from hosvd._runtime.typing import Array
from hosvd._studies.filling.empty_slices import in_empty_slice

BINS = 12
PRIOR = 10  # Each factor is drawn towards 1, as if its group had so many more errors of the expected size.


def group_factors(
    sizes: Array, groups: Array | list[Array], counts: Array | list[int]
) -> tuple[float, list[Array]]:
    """A typical size, and a factor for each group, whose product has the mean of `sizes` in every group.

    `groups` has, for each kind, each entry's group among so many `counts`. This is iterative proportional fitting.
    """
    typical = float(sizes.mean()) or 1e-30
    ratios, factors = sizes / typical, [np.ones(count) for count in counts]
    members = [np.bincount(codes, minlength=count) for codes, count in zip(groups, counts, strict=True)]
    for _ in range(2):
        for factor, codes, number in zip(factors, groups, members, strict=True):
            step = (np.bincount(codes, ratios, len(factor)) + PRIOR) / (number + PRIOR)
            factor *= step
            ratios /= step[codes]
    return typical, factors


def bin_edges(values: Array) -> Array:
    """Bins hold equally many values, except that the highest are cut finer, since errors often grow with the level."""
    return np.unique(np.quantile(values, 1 - np.linspace(1, 0, BINS + 1)[1:-1] ** 1.5))


def residual_spread(x: Array, seen: Array, fitted: Array, units: Array) -> Array:
    """The root mean square of residuals to expect at every entry, from its slices and from the `fitted` value.

    Factors cannot stray far from 1, so variables are first brought to their `units`.
    """
    residuals, level = (x - fitted) / units, fitted / units
    edges = bin_edges(level[seen])
    bins = np.searchsorted(edges, level)
    groups = [bins[seen], *np.nonzero(seen)]
    typical, (by_level, *by_slice) = group_factors(residuals[seen] ** 2, groups, [BINS, *seen.shape])
    variances = typical * by_level[bins]
    for factor in np.ix_(*by_slice):
        variances *= factor
    spreads: Array = np.sqrt(variances, variances) * units
    return spreads


def support(seen: Array, entries: Array) -> list[Array]:
    """For each mode, how many values are known in the entries' fibres: 0, 1, 2 or 3, and so on up to 16 or more.

    Shares would not do: all long fibres have about the same one, and a lower one in a trial, which would then say
    little about the groups of the real gaps. One more kind of group says whether all of one of an entry's slices is
    unknown.
    """
    groups = [np.digitize(seen.sum(mode, keepdims=True), [1, 2, 4, 8, 16]) for mode in range(seen.ndim)]
    return [np.broadcast_to(codes, seen.shape)[entries] for codes in (*groups, in_empty_slice(seen))]
