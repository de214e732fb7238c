"""The names and labels of all modes of a tensor, and modes given by name."""

import numbers
from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any, TypeAlias

from hosvd._labels.labels import Labels
from hosvd._runtime.options import check_count, check_mode
from hosvd._runtime.text import printable
from hosvd._runtime.typing import Shape

if TYPE_CHECKING:
    import pandas as pd

Mode: TypeAlias = Hashable  # a position, or the name of a dimension


class Modes(tuple[Labels, ...]):
    """The `Labels` of each mode. Plain data has None in place of this."""

    @classmethod
    def from_json(cls, stored: Iterable[dict[str, Any]]) -> "Modes":
        modes = cls(map(Labels.from_json, stored))
        if len(set(modes.dims) - {None}) < len(modes):
            raise ValueError(f"its modes lack names of their own: {modes.dims}")
        return modes

    @property
    def dims(self) -> tuple[Any, ...]:
        return tuple(labels.name for labels in self)

    @property
    def shape(self) -> Shape:
        return tuple(map(len, self))

    def indexes(self) -> dict[Any, "pd.Index[Any]"]:
        return {labels.name: labels.index() for labels in self}

    def replaced(self, mode: int, labels: Labels) -> "Modes":
        return Modes((*self[:mode], labels, *self[mode + 1 :]))

    def take(self, mode: int, rows: Any) -> "Modes":
        """Those of the tensor's part at these positions along one mode."""
        return self.replaced(mode, self[mode].take(rows))

    def named(self) -> "Modes":
        """With a name for each mode. As in xarray, a mode that has none is called "dim_" and its position."""
        modes = Modes(
            labels.renamed(f"dim_{mode}") if labels.name is None else labels
            for mode, labels in enumerate(self)
        )
        if len(set(modes.dims)) < len(modes):
            raise ValueError(f"each mode needs a name of its own, got {modes.dims}: rename one")
        return modes

    def describe(self) -> str:
        return ", ".join(f"{printable(labels.name)}: {len(labels)}" for labels in self)

    def describe_point(self, point: Iterable[Any]) -> str:
        pairs = zip(self, point, strict=True)
        return printable(", ".join(f"{labels.name}={labels.values[at]}" for labels, at in pairs))


class WithModes:
    """A base of whatever keeps the `Modes` of its data."""

    _modes: Modes | None

    @property
    def dims(self) -> tuple[Hashable, ...] | None:
        """The names of the modes, or None if the data had none."""
        return self._modes and self._modes.dims

    @property
    def labels(self) -> dict[Hashable, "pd.Index[Any]"] | None:
        """Each mode's labels by its name, or None if the data had none.

        Each is a pandas Index, or a NumPy array where pandas is not installed. A mode that had a name but no
        labels counts from 0.
        """
        return None if self._modes is None else self._modes.indexes()


def check_mode_or_name(what: str, mode: object) -> Mode:
    """Check an option that gives a mode, before the data and its names are known."""
    if isinstance(mode, numbers.Number) or mode is None or not isinstance(mode, Hashable):
        return check_count(what, mode, minimum=-64)  # An array has at most 64 modes.
    return mode


def position_of(what: str, mode: Mode, modes: Modes | None, order: int | None = None) -> int:
    """The position of a mode that is given by name or by position. As in pandas, a name that is a number wins.

    For plain data of unknown `order`, a position is returned as it is, and may be negative or too large.
    """
    is_number = isinstance(mode, numbers.Number)
    if modes is None:
        if isinstance(mode, str):
            raise TypeError(
                f"{what} must be an integer, got {mode!r}: the data has no names for its modes, as a DataArray has"
            )
        return check_count(what, mode, minimum=-64) if order is None else check_mode(what, mode, order)
    if isinstance(mode, Hashable) and not isinstance(mode, bool) and mode in modes.dims:
        return modes.dims.index(mode)
    if not is_number:
        raise ValueError(f"{what} must be one of the modes {modes.dims} or a position, got {mode!r}")
    return check_mode(what, mode, len(modes))


def positions_of(
    option: str, given: Iterable[Mode], modes: Modes | None, order: int | None = None
) -> list[int]:
    """The positions of the keys of an option, none of which may stand for the same mode as another."""
    given = list(given)
    positions = [position_of(f"a mode in {option}", mode, modes, order) for mode in given]
    if len(set(positions)) < len(positions):
        raise ValueError(f"{option} names a mode twice: got modes {given}")
    return positions
