"""From a user's slices, in any form, to one matrix that has them one below the other."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import coo_array

from hosvd._arrays.dense import check_shape, is_ready
from hosvd._arrays.listed import EntryList
from hosvd._arrays.observed import Observed
from hosvd._arrays.tensor import Tensor, as_data, as_tensor
from hosvd._arrays.tiles import Tile
from hosvd._labels.labelled import split_labels
from hosvd._labels.labels import Labels
from hosvd._labels.matching import refuse_labels
from hosvd._labels.modes import Modes
from hosvd._labels.strip import strip_labels
from hosvd._runtime.memory import check_fits
from hosvd._runtime.optional import require
from hosvd._runtime.typing import Array, DType

NAMES = "slice", "row", "column"  # of the modes that labelled data has left without one


class Stack(NamedTuple):
    """Slices of these `lengths`. `weights` are laid out as the `data` is, or are one for each `Observed` entry."""

    data: Array | coo_array | Observed
    weights: Array | None
    lengths: Array

    @property
    def observed_rows(self) -> Array:
        """Which rows have an entry whose value is known."""
        if isinstance(self.data, Observed):
            return np.bincount(self.data.entries.coords[0], self.weights, self.data.shape[0]) > 0
        return np.ones(self.data.shape[0], bool) if self.weights is None else np.asarray(self.weights.any(1))

    def only(self, rows: Array) -> "Stack":
        """The stack of the rows that are marked."""
        if rows.all():
            return self
        lengths = np.diff(np.append(0, rows.cumsum())[np.append(0, self.lengths.cumsum())])
        if isinstance(self.data, np.ndarray):
            return Stack(self.data[rows], None if self.weights is None else self.weights[rows], lengths)
        old = self.data.entries if isinstance(self.data, Observed) else self.data
        kept, shape = rows[old.coords[0]], (lengths.sum(), old.shape[1])
        new = coo_array(
            (old.data[kept], ((rows.cumsum() - 1)[old.coords[0][kept]], old.coords[1][kept])), shape
        )
        weights = None if self.weights is None else self.weights[kept]
        return Stack(Observed(new) if isinstance(self.data, Observed) else new, weights, lengths)

    def dense_if_complete(self) -> "Stack":
        """Entries that list each cell once are far quicker to fit as an array."""
        if (
            not isinstance(self.data, Observed)
            or self.weights is not None
            or self.data.nnz != math.prod(self.data.shape)
        ):
            return self
        entries = self.data.entries
        is_complete = np.bincount(np.ravel_multi_index(entries.coords, entries.shape)).max() == 1
        return self._replace(data=entries.toarray()) if is_complete else self


class StackedInput(NamedTuple):
    """The labels of mode 1 are those of all the stack's rows. `dtype` is the precision of the user's data."""

    stack: Stack
    modes: Modes | None
    dtype: DType


def is_one_slice(x: Any) -> bool:
    if isinstance(x, list | tuple):
        return bool(x) and np.ndim(x[0]) == 1
    return len(getattr(x, "shape", ())) == 2


def stacked(x: Any, mask: Any, weights: Any, name: str, like: Modes | None = None) -> StackedInput:
    """With the modes of a model as `like`, the columns are brought into the order of its own."""
    if isinstance(x, np.ndarray) and x.dtype == object and x.ndim == 1:  # as MATLAB's cell arrays are read
        x = list(x)
    if is_one_slice(x):
        raise ValueError(f"{name} is one matrix: PARAFAC2 takes a list of them, or an array of three modes")
    if mask is None and weights is None and _are_plain(x):  # This gives the same as below, but far sooner.
        data = np.concatenate(x, dtype=float)
        return StackedInput(Stack(data, None, np.array(list(map(len, x)))), None, x[0].dtype)
    if isinstance(x, list | tuple | Mapping) and not hasattr(x, "data_vars"):
        parts, modes = _of_list(x, mask, weights, name, like)
    else:
        parts, modes = _of_array(x, mask, weights, name, like)
    dtype = np.result_type(*{part.dtype for part in parts})
    if dtype.kind == "c":
        raise TypeError(f"{name} is complex, and PARAFAC2 takes only real data")
    if modes and len(parts[0].shape) == 3:
        if isinstance(parts[0], EntryList) and parts[0].kind == "Observed":
            return StackedInput(*_of_table(parts[0], modes), dtype)
        modes = modes.replaced(1, _joined([modes[1]] * len(modes[0])))
    shapes = [part.shape for part in parts]
    lengths = np.array([shape[0] for shape in shapes]) if len(shapes[0]) == 2 else np.full(*shapes[0][:2])
    shape, kinds = (int(lengths.sum()), shapes[0][-1]), {part.kind for part in parts}
    if kinds == {"dense"}:
        return StackedInput(Stack(*_dense(parts, shape), lengths), modes, dtype)
    if len(kinds) > 1:
        raise TypeError(f"{name} mixes {' and '.join(sorted(kinds))} slices: give them all the same form")
    return StackedInput(Stack(*_listed(parts, shape), lengths), modes, dtype)


def _are_plain(x: Any) -> bool:
    """Whether these are bare matrices of one real type, with the same columns."""
    if not isinstance(x, list | tuple) or not all(
        is_ready(each) and each.ndim == 2 and each.size for each in x
    ):
        return False
    return len({(each.dtype, each.shape[1]) for each in x}) == 1 and x[0].dtype.kind == "f"


def _of_array(
    x: Any, mask: Any, weights: Any, name: str, like: Modes | None
) -> tuple[list[Any], Modes | None]:
    data, own = split_labels(x)
    check_shape(shape := as_data(data, name).shape, name)
    if len(shape) != 3:
        raise ValueError(
            f"{name} has shape {shape}, but PARAFAC2 takes three modes: slices, rows and columns"
        )
    if like is not None and own is not None:
        # Only the columns are to be aligned, so the other modes ask for the labels that they have.
        axes = [own.dims.index(dim) for dim in like.dims] if set(own.dims) == set(like.dims) else [0, 1]
        like = Modes((own[axes[0]], own[axes[1]], like[2]))
    x, mask, weights, modes = strip_labels(x, mask, weights, like=own and like, name=name)
    return [as_tensor(x, mask, weights, name)], modes


def _of_table(table: EntryList, modes: Modes) -> tuple[Stack, Modes]:
    """Labelled observations, whose slices have only the rows that they list."""
    (count, height, width), coords = table.shape, table.entries.coords
    listed, rows = np.unique(np.ravel_multi_index(coords[:2], (count, height)), return_inverse=True)
    entries = coo_array((table.entries.data.astype(float), (rows, coords[2])), (len(listed), width))
    stack = Stack(Observed(entries), table.weights, np.bincount(listed // height, minlength=count))
    return stack, modes.take(1, listed % height)


def _of_list(
    x: Any, mask: Any, weights: Any, name: str, like: Modes | None
) -> tuple[list[Any], Modes | None]:
    keys = list(x) if isinstance(x, Mapping) else range(len(x))
    if not keys:
        raise ValueError(f"{name} is empty: give at least one slice")
    masks, all_weights = _for_each(mask, keys, "mask"), _for_each(weights, keys, "entry_weights")
    first = next(filter(None, (split_labels(x[key])[1] for key in keys)), None)
    wanted = Modes(like[1:]) if like and first else first and _named(first, NAMES[1:])
    parts: list[Tensor] = []
    rows = []
    for key, *companions in zip(keys, masks, all_weights, strict=True):
        what, given = f"{name}[{key!r}]", [x[key], *companions]
        if wanted is not None:
            if not like and _has_more_columns(x[key], wanted[1]):
                raise ValueError(
                    f"{what} has columns that the first slice lacks: give all slices the same ones"
                )
            *given, own = strip_labels(*given, like=wanted, free=0, name=what)
            assert own is not None
            rows.append(own[0])
        elif any(split_labels(each)[1] for each in companions if each is not None):
            raise refuse_labels("a mask or weights", what)
        try:
            parts.append(as_tensor(given[0], given[1], given[2], what))
        except ValueError as error:
            raise (error if what in str(error) else ValueError(f"for {what}, {error}")) from None
        check_shape(shape := parts[-1].shape, what)
        if len(shape) != 2 or shape[1] != parts[0].shape[1]:
            raise ValueError(
                f"{what} has shape {shape}, and the first slice {parts[0].shape}: each must be a matrix with the same "
                "columns. Only the rows may differ, so transpose slices that share their rows"
            )
    if not wanted and not isinstance(x, Mapping):
        return parts, None
    slices = Labels.counting(None, len(keys))
    if isinstance(x, Mapping):
        require("pandas", "a dict of slices")
        import pandas as pd

        slices = Labels(None, pd.Index(keys, tupleize_cols=False))
    rows = rows or [Labels.counting(None, part.shape[0]) for part in parts]
    columns = wanted[1] if wanted else Labels.counting(None, parts[0].shape[1])
    return parts, _named(Modes((slices, _joined(rows), columns)), like.dims if like else NAMES)


def _has_more_columns(matrix: Any, columns: Labels) -> bool:
    own = split_labels(matrix)[1]
    if own is None:
        return False
    return len(own[own.dims.index(columns.name) if columns.name in own.dims else -1]) > len(columns)


def _for_each(given: Any, keys: Sequence[Any], what: str) -> list[Any]:
    """The mask or the weights of each slice."""
    if given is None:
        return [None] * len(keys)
    if isinstance(given, Mapping) and set(given) == set(keys):
        return [given[key] for key in keys]
    if isinstance(given, Mapping) or not hasattr(given, "__len__") or len(given) != len(keys):
        raise ValueError(
            f"{what} must hold one item for each of the {len(keys)} slices, in a list or under their keys"
        )
    return list(given)


def _named(modes: Modes, names: Sequence[Any]) -> Modes:
    if len(modes) != len(names):
        raise ValueError(f"each slice must be a matrix, but one has the modes {modes.dims}")
    pairs = zip(modes, names, strict=True)
    return Modes(labels.renamed(name) if labels.name is None else labels for labels, name in pairs).named()


def _joined(rows: Sequence[Labels]) -> Labels:
    first, *others = (labels.values for labels in rows)
    return Labels(rows[0].name, first.append(others))


def _dense(tiles: Sequence[Tile], shape: tuple[int, int]) -> tuple[Array, Array | None]:
    check_fits("the stack of all slices", shape, float, "fit fewer of them, and project the others")
    weights = None
    if all(type(tile.data) is np.ndarray and not tile.is_weighted for tile in tiles):
        values: Any = [tile.data for tile in tiles]
    else:
        values, each = zip(*(tile.read_weighted(tile.region) for tile in tiles), strict=True)
        weights = np.concatenate(each).reshape(shape)
    whole = values[0] if len(values) == 1 else np.concatenate(values)
    return np.asarray(whole, float).reshape(shape), weights


def _listed(lists: Sequence[EntryList], shape: tuple[int, int]) -> tuple[coo_array | Observed, Array | None]:
    rows, first = [], 0
    for part in lists:
        rows.append(first + np.ravel_multi_index(part.entries.coords[:-1], part.shape[:-1]))
        first += part.shape[0]
    points = np.concatenate(rows), np.concatenate([part.entries.coords[-1] for part in lists])
    values = np.concatenate([part.entries.data for part in lists], dtype=float, casting="unsafe")
    entries, weights = coo_array((values, points), shape), None
    if any(part.weights is not None for part in lists):
        weights = np.concatenate(
            [np.ones(part.entries.nnz) if part.weights is None else part.weights for part in lists]
        )
    return (entries if lists[0].kind == "sparse" else Observed(entries)), weights
