"""A pandas Series as one weight for each entry of an `Observed`."""

from typing import Any

import numpy as np

from hosvd._arrays.observed import Observed
from hosvd._labels.labelled import Labelled, split_labels
from hosvd._labels.labels import UNKNOWN, Labels
from hosvd._labels.matching import match_rows
from hosvd._labels.modes import Modes
from hosvd._runtime.optional import is_instance
from hosvd._runtime.text import printable
from hosvd._runtime.typing import Array


def is_for_entries(x: Any, weights: Any, modes: Modes | None) -> bool:
    """Whether `weights` is a Series for the observed entries of `x`, and not for the labels of one mode."""
    observed = isinstance(x.data if isinstance(x, Labelled) else x, Observed)
    return (
        observed
        and is_instance(weights, "pandas", "Series")
        and (modes is None or weights.index.name not in modes.dims)
    )


def for_entries(x: Any, weights: Any) -> Array:
    """One weight for each entry, found by the labels of its modes or else by the index of its row in the table."""
    values: Array = weights.to_numpy()
    rows, levels = getattr(x, "_rows", None), list(weights.index.names)
    # A column of the table itself goes by row, since repeated observations share their labels.
    is_column = rows is not None and list(rows.names) == levels
    if isinstance(x, Labelled) and set(levels) <= set(x.dims) and not is_column:
        found: Array | None = _by_labels(x, weights.index)
    elif rows is not None:
        found = match_rows(Labels("row", rows), Labels("row", weights.index), "entry_weights", "the table")
    elif split_labels(weights)[1] is None:
        found = None
    else:
        raise ValueError(
            "entry_weights has an index, but the entries of x have none to align it with, as they did not come "
            "from a pandas frame: index the weights by the modes' labels (set_index) or, if they are in the order "
            "of the entries, pass their plain array (.values)"
        )
    return values if found is None else values[found]


def _by_labels(x: Labelled, index: Any) -> Array:
    """For each entry, its position in a MultiIndex whose levels are some of the modes."""
    import pandas as pd

    modes = [x.dims.index(name) for name in index.names]
    codes = [x._modes[mode].codes(pd.Series(index.get_level_values(at))) for at, mode in enumerate(modes)]
    known: Array = np.flatnonzero(np.min(codes, 0) != UNKNOWN)
    given = pd.MultiIndex.from_arrays([each[known] for each in codes])
    assert isinstance(x.data, Observed)
    wanted = pd.MultiIndex.from_arrays([x.data.entries.coords[mode] for mode in modes])
    if given.equals(wanted):
        return known
    if not given.is_unique:
        repeated = printable(index[known[given.duplicated().argmax()]])
        raise ValueError(
            f"entry_weights has the labels {repeated} twice, so it can be aligned "
            "only if it is in the order of the entries: give each combination of labels one weight"
        )
    found = given.get_indexer_for(wanted)
    if (lacking := found == UNKNOWN).any():
        example = Modes(x._modes[mode] for mode in modes).describe_point(wanted[int(lacking.argmax())])
        raise ValueError(
            f"entry_weights lacks {lacking.sum()} of the {len(found)} entries, such as {example}"
        )
    return known[found]
