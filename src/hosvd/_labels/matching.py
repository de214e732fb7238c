"""Which mode of one tensor is which of another, and which index is which: by name and label, or not at all."""

import reprlib
from typing import Any

import numpy as np

from hosvd._labels.labels import UNKNOWN, Labels
from hosvd._labels.modes import Modes
from hosvd._runtime.optional import require
from hosvd._runtime.typing import Array


def refuse_labels(what: str, other: str, plain: str = "its plain array (.values)") -> ValueError:
    return ValueError(
        f"{what} has labels, but {other} has none to align them with: give {other} labels too or, if the order "
        f"of modes and indices is the same in both, pass {plain}"
    )


def match_axes(wanted: Modes, given: Modes, what: str, other: str) -> list[int | None]:
    """For each wanted mode, the axis of `given` that has its name, or None.

    Axes of pandas objects may have no name. If there are as many of those as modes are left, they stand for these in
    order, and their labels then have to prove it.
    """
    names = [name for name in given.dims if name is not None]
    if len(set(names)) < len(names) or not set(names) <= set(wanted.dims):
        raise ValueError(
            f"{what} has the modes {given.dims}, but {other} has {wanted.dims}: rename them to match"
        )
    axes = [given.dims.index(name) if name in names else None for name in wanted.dims]
    unnamed = [axis for axis, name in enumerate(given.dims) if name is None]
    left = [mode for mode, axis in enumerate(axes) if axis is None]
    if unnamed and len(unnamed) != len(left):
        raise ValueError(
            f"{what} has axes without names, so it is unclear which of the modes {wanted.dims} they are: "
            "name them with rename_axis"
        )
    for mode, axis in zip(left, unnamed, strict=False):
        axes[mode] = axis
    return axes


def match_rows(
    wanted: Labels, given: Labels, what: str, other: str, *, partly: bool = False, anew: bool = False
) -> Array | None:
    """For each wanted label, its position in `given`; or None if nothing has to move.

    `given` may have more labels. With `partly` it may also lack some, whose position is then UNKNOWN,
    and with `anew` even all.
    """
    name = wanted.name
    if given.positional:
        if len(given) != len(wanted):
            raise ValueError(
                f"{what} has {len(given)} indices of {name!r} and no labels for them, but {other} has {len(wanted)}"
            )
        if are_positions(wanted) and not wanted.has_values_of(given):
            raise ValueError(
                f"{what} has no labels for {name!r}, and those of {other} are the numbers from 0 in another order, "
                f"so either order could be meant: give {what} labels"
            )
        return None
    if wanted.has_values_of(given):
        return None
    require("pandas", "aligning labels")
    if wanted.positional and not (len(given) == len(wanted) and are_positions(given)):
        raise ValueError(
            f"{what} has labels for {name!r}, but {other} has none to align them with: give both the same "
            "labels, or neither"
        )
    for owner, labels in (what, given), (other, wanted):
        if not labels.values.is_unique:
            repeated = labels.values[labels.values.duplicated()].tolist()[0]
            raise ValueError(
                f"{owner} has the label {repeated!r} twice in {name!r}, so {what} can be aligned only if it has "
                "the same labels in the same order: make them unique"
            )
    rows = given.find(_in_order_of_levels(wanted.values, given.values))
    lacking = rows == UNKNOWN
    if (lacking.all() and not anew) or (lacking.any() and not partly):
        raise ValueError(
            f"{what} lacks {lacking.sum()} of the {len(wanted)} labels that {other} has in {name!r}, such as "
            f"{some(wanted.values[lacking])}; its own are {some(given.values)}"
        )
    if len(np.unique(rows[~lacking])) < np.count_nonzero(~lacking):
        raise ValueError(
            f"one label of {what} in {name!r} matches several of {other}: give them the same type"
        )
    return None if np.array_equal(rows, np.arange(len(given))) else rows


def some(labels: Any) -> str:
    """The first few labels, for a message."""
    return reprlib.repr(
        [str(label) if hasattr(label, "isoformat") else label for label in labels[:7].tolist()]
    )


def are_positions(labels: Labels) -> bool:
    """Whether the labels are the numbers from 0, in any order, which are what a mode without labels counts as."""
    values = labels.values
    return labels.positional or (
        values.dtype.kind in "iu" and np.array_equal(np.sort(np.asarray(values)), np.arange(len(values)))
    )


def _in_order_of_levels(wanted: Any, given: Any) -> Any:
    """The levels of a MultiIndex go by name too."""
    if wanted.nlevels > 1 and given.nlevels > 1 and None not in (*wanted.names, *given.names):
        if set(wanted.names) != set(given.names):
            raise ValueError(f"the labels have the levels {list(given.names)}, not {list(wanted.names)}")
        return wanted.reorder_levels(given.names)
    return wanted
