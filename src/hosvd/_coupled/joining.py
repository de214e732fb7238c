"""From a user's blocks to operands, with their modes joined by name and their indices by label."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from hosvd._arrays.dense import working_dtype
from hosvd._labels.labelled import Labelled
from hosvd._labels.labels import UNKNOWN, Labels, LabelWarning, uncategorised
from hosvd._labels.matching import some
from hosvd._labels.modes import Modes
from hosvd._labels.strip import Stripped, modes_of_data, strip_labels
from hosvd._operands.base import Operand
from hosvd._operands.convert import as_operand
from hosvd._runtime.convergence import warn_caller
from hosvd._runtime.typing import Array


class JoinedBlock(NamedTuple):
    """For each mode: its factor's number, and the `rows` of that which the block has, ascending, or None for all."""

    operand: Operand
    factors: tuple[int, ...]
    rows: tuple[Array | None, ...]

    def part(self, matrix: Array, mode: int) -> Array:
        return matrix if (rows := self.rows[mode]) is None else matrix[rows]

    def parts(self, matrices: Sequence[Array]) -> list[Array]:
        """The block's own factors, from those of all names."""
        return [self.part(matrices[number], mode) for mode, number in enumerate(self.factors)]


def one_for_each(name: str, given: Any, count: int) -> list[Any]:
    if given is None:
        return [None] * count
    if not isinstance(given, list | tuple) or len(given) != count:
        found = f"{len(given)}" if isinstance(given, list | tuple) else type(given).__name__
        raise ValueError(f"{name} must be a list with an item for each of the {count} blocks, got {found}")
    return list(given)


def joined(blocks: Any, modes: Any, masks: Any, weights: Any) -> tuple[list[JoinedBlock], Modes]:
    """The blocks, and the labels of each factor in the order in which the names first occur."""
    if not isinstance(blocks, list | tuple) or not blocks:
        raise TypeError(f"blocks must be a list of one or more tensors, got {type(blocks).__name__}")
    options = {"modes": modes, "mask": masks, "entry_weights": weights}
    columns = [one_for_each(name, given, len(blocks)) for name, given in options.items()]
    named = [_named(f"block {k}", *each) for k, each in enumerate(zip(blocks, *columns, strict=True))]
    uses: dict[Hashable, list[tuple[str, Labels]]] = {}
    for k, (_, own) in enumerate(named):
        for labels in own:
            uses.setdefault(labels.name, []).append((f"block {k}", labels))
    whole = Modes(map(_union, uses.values()))
    dtype = np.result_type(*(working_dtype(data.x.dtype, f"block {k}") for k, (data, _) in enumerate(named)))
    found = []
    for k, (data, own) in enumerate(named):
        numbers = tuple(map(whole.dims.index, own.dims))
        if len(blocks) > 1 and all(len({user for user, _ in uses[name]}) == 1 for name in own.dims):
            raise ValueError(f"block {k} shares none of its modes {own.dims} with another block: rename one")
        places = [_places(whole[n], labels, f"block {k}") for n, labels in zip(numbers, own, strict=True)]
        x, mask, entry_weights, _ = _in_order(data, places, f"block {k}")
        operand = as_operand(x, mask, f"block {k}", like=dtype, weights=entry_weights)
        if not operand.observed:
            raise ValueError(
                f"nothing of block {k} is observed: its mask hides all of it, or every weight is 0. A mask is true "
                "where a value is known"
            )
        rows = (None if len(p) == len(whole[n]) else np.sort(p) for n, p in zip(numbers, places, strict=True))
        found.append(JoinedBlock(operand, numbers, tuple(rows)))
    return found, whole


def _named(what: str, x: Any, names: Any, mask: Any, weights: Any) -> tuple[Stripped, Modes]:
    """A block without its labels, and those under the names of their factors, which may repeat."""
    own, like = modes_of_data(x), None
    if names is None:
        if own is None or all(name is None for name in own.dims):
            raise ValueError(
                f"{what} has no names for its modes: give them, as in modes=[('subject', 'gene', 'time'), "
                "('subject', 'assay')]"
            )
        # An axis without a name, as the columns of a DataFrame often are, is the block's own.
        names = [f"dim_{m} of {what}" if name is None else name for m, name in enumerate(own.dims)]
    elif not isinstance(names, list | tuple) or not all(
        isinstance(n, Hashable) and n is not None for n in names
    ):
        raise TypeError(f"modes must have a tuple of names for {what}, got {names!r}")
    elif own is not None and len(own) == len(names):
        if set(names) == set(own.dims) and len(set(names)) == len(names):
            like = Modes(own[own.dims.index(name)] for name in names)
        elif any(old in names and old != new for old, new in zip(own.dims, names, strict=True)):
            raise ValueError(
                f"modes has {tuple(names)} for {what}, whose own are {own.dims}: give them in its order"
            )
    data = strip_labels(x, mask, weights, like=like, name=what)
    if len(shape := data.x.shape) != len(names):
        raise ValueError(
            f"modes has {len(names)} names for {what}, which has shape {shape}: give one for each mode"
        )
    labels = data.modes or [Labels.counting(None, size) for size in shape]
    return data, Modes(each.renamed(name) for each, name in zip(labels, names, strict=True))


def _union(uses: Sequence[tuple[str, Labels]]) -> Labels:
    """The labels of one name. As in an outer join of xarray, they are sorted unless all blocks agree on them."""
    first, whole = next((use for use in uses if not use[1].positional), uses[0])
    labelled = [(what, own) for what, own in uses if not own.positional]
    if not all(own.has_values_of(whole) for _, own in labelled):
        for what, own in labelled:
            if not own.values.is_unique:
                raise ValueError(
                    f"{what} has the label {own.values[own.values.duplicated()].tolist()[0]!r} twice in {own.name!r}, "
                    "so it cannot be joined by label: make them unique"
                )
            if (is_new := whole.find(own.values) == UNKNOWN).all():
                warn_caller(
                    f"{what} shares no label of {own.name!r} with the blocks before it: it has {some(own.values)}, and "
                    f"they have {some(whole.values)}",
                    LabelWarning,
                )
            if is_new.any():
                whole = Labels(
                    whole.name, uncategorised(whole.values).append(uncategorised(own.values[is_new]))
                )
        with suppress(TypeError):  # Labels of several types have no order.
            whole = whole.take(whole.values.argsort())
        if unlabelled := [what for what, own in uses if own.positional]:
            raise ValueError(
                f"{unlabelled[0]} has no labels for {whole.name!r}, and the other blocks' differ: give it labels"
            )
    for what, own in uses:
        if own.positional and len(own) != len(whole):
            raise ValueError(
                f"{what} has {len(own)} indices of {whole.name!r}, but {first} has {len(whole)}: give both labels "
                "to be joined by, or fill the shorter up under a mask"
            )
    return whole


def _places(whole: Labels, own: Labels, what: str) -> Array:
    if own.positional or own.has_values_of(whole):
        return np.arange(len(whole))
    places = whole.find(own.values)
    if len(np.unique(places)) < len(places) or (places == UNKNOWN).any():
        raise ValueError(
            f"the labels of {what} in {own.name!r} do not match the others one to one: give them one type"
        )
    return places


def _in_order(data: Stripped, places: Sequence[Array], what: str) -> Stripped:
    """The block with its indices in the order of the joined labels."""
    modes = data.modes
    for mode, own in enumerate(places):
        if modes and (np.diff(own) < 0).any():
            modes = modes.take(mode, np.argsort(own))
    if data.modes is None or modes is data.modes:
        return data
    return strip_labels(Labelled._of(data.x, data.modes), data.mask, data.weights, like=modes, name=what)
