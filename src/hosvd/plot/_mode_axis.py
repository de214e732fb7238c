"""A mode along the bottom of a panel: a scale of numbers or dates, or a row of names."""

import datetime
import math
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from hosvd._cp.options import freeze_modes
from hosvd._labels.labels import Labels
from hosvd._labels.modes import Modes, position_of
from hosvd._runtime.typing import Array, Shape
from hosvd.plot._panels import MARKED_POINTS, mode_names, short_text

MOST_BARS = 75  # More would be too thin to see, and are drawn as points.
BARS_WIDTH = 0.8  # of one index's bars together
MOST_NAMES = 25  # If there are more, only every so many are written.
LEVEL_CHARACTERS = 40  # Names with more characters than this in all are turned upright.
SECONDS = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}


class ModeAxis:
    """Where each index of a mode stands, and how a factor's columns are drawn over it.

    On a scale, `places` holds numbers or dates, and columns are lines. Categories stand side by side, and columns are
    bars or points, since a line would suggest values in between.
    """

    def __init__(self, title: str, labels: Labels | None, size: int, categorical: bool) -> None:
        self.title = title
        self.places = np.arange(size)
        self.values = self.places if labels is None or labels.positional else labels.values
        scale = None if categorical else _scale(self.values)
        self.is_scale = scale is not None
        if scale is not None:
            self.places, unit = scale
            self.title += f" ({unit})" if unit else ""

    def draw(
        self, panel: Any, column: Array, component: int, rank: int, *, second: bool = False, **style: Any
    ) -> None:
        """Draw one of `rank` components. A `second` column of it, to compare with the first, is dashed or hollow."""
        colour = f"C{component}"
        if self.is_scale:
            order = np.argsort(self.places)
            marker = "." if len(column) <= MARKED_POINTS else ""
            line = "--" if second else "-"
            panel.plot(
                self.places[order], column[order], color=colour, marker=marker, linestyle=line, **style
            )
            return
        places, width = self._beside(component, rank), BARS_WIDTH / rank
        if len(column) * rank > MOST_BARS:
            panel.plot(places, column, "x" if second else ".", color=colour, markersize=4, **style)
        elif second:
            panel.bar(places, column, width, fill=False, edgecolor="black", linewidth=0.6, **style)
        else:
            panel.bar(places, column, width, color=colour, **style)

    def draw_intervals(self, panel: Any, low: Array, high: Array) -> None:
        """For each column of these bounds, a band round its line, or a whisker on each of its bars or points."""
        order, rank = np.argsort(self.places), low.shape[1]
        for component in range(rank):
            bounds, colour = (low[order, component], high[order, component]), f"C{component}"
            if self.is_scale:
                panel.fill_between(self.places[order], *bounds, color=colour, alpha=0.3, linewidth=0)
            else:
                colour = colour if low.size > MOST_BARS else "black"
                panel.vlines(self._beside(component, rank), *bounds, color=colour, linewidth=0.8)

    def _beside(self, component: int, rank: int) -> Array:
        """Among categories, the components of an index stand side by side."""
        return self.places + (component - (rank - 1) / 2) * BARS_WIDTH / rank

    def label(self, panel: Any) -> None:
        from matplotlib import dates, ticker

        panel.set_xlabel(self.title)
        if not self.is_scale:
            step = math.ceil(len(self.places) / MOST_NAMES)
            texts = [short_text(value) for value in self.values[::step].tolist()]
            if len(set(texts)) < len(texts):  # Their positions then tell them apart.
                texts = [f"{place * step}: {text}" for place, text in enumerate(texts)]
            upright = len(texts) * (1 + max(map(len, texts))) > LEVEL_CHARACTERS
            panel.set_xticks(self.places[::step], texts, rotation=90 * upright, fontsize="small")
        elif self.places.dtype.kind == "M":
            panel.xaxis.set_major_locator(locator := dates.AutoDateLocator(minticks=3, maxticks=7))  # type: ignore[no-untyped-call]
            panel.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
        elif _is_geometric(self.places):
            panel.set_xscale("log")
        elif self.places.min() == 0 and _is_geometric(doses := self.places[self.places > 0]):
            # The control stands about one decade to the left of the lowest dose.
            decade = 10 ** np.floor(np.log10(float(doses.min())))
            panel.set_xscale("symlog", linthresh=decade)
            panel.set_xlim(-0.3 * decade, 2.0 * doses.max())
        else:
            whole = self.places.dtype.kind in "iu"
            panel.xaxis.set_major_locator(ticker.MaxNLocator("auto", steps=[1, 2, 5, 10], integer=whole))


def mode_axes(
    modes: Modes | None, shape: Shape, names: Sequence[str] | None, categorical: Any
) -> list[ModeAxis]:
    """An axis for each mode, from the options `names` and `categorical` of a plot."""
    listed = freeze_modes("categorical", categorical)
    forced = {position_of("a mode in categorical", mode, modes, len(shape)) for mode in listed}
    return [
        ModeAxis(title, modes[mode] if modes else None, shape[mode], mode in forced)
        for mode, title in enumerate(mode_names(names, modes, len(shape)))
    ]


def _scale(values: Any) -> tuple[Array, str] | None:
    """The labels as numbers or dates, with their unit if they were durations; or None if they are categories."""
    if values.dtype.kind in "Mm" and hasattr(values.dtype, "pyarrow_dtype"):
        values = values.astype(object).infer_objects()
    if hasattr(values, "to_timestamp"):  # periods
        values = values.to_timestamp()
    if getattr(values, "tz", None) is not None:
        values = values.tz_localize(None)
    if values.dtype.kind == "O" and not hasattr(values, "categories"):
        values = _from_objects(values)
    if values.dtype.kind not in "iufMm" or getattr(values, "hasnans", False):
        return None
    places = np.asarray(values)
    if places.dtype.kind in "iu":
        # Whole numbers in no order are ids.
        in_order = np.all(places[1:] > places[:-1]) or np.all(places[1:] < places[:-1])
        return (places, "") if in_order else None
    if places.dtype.kind == "m":
        seconds = places / np.timedelta64(1, "s")
        unit = next((unit for unit, length in SECONDS.items() if np.ptp(seconds) >= 3 * length), "seconds")
        return seconds / SECONDS[unit], unit
    return (places, "") if np.isfinite(places).all() else None


def _from_objects(values: Any) -> Any:
    """Python's own dates, times of day and decimals, which pandas keeps as objects, in NumPy's types."""
    labels = values.tolist()
    if all(type(label) is datetime.date for label in labels):
        return np.array(labels, "datetime64[D]")
    if all(isinstance(label, datetime.time) for label in labels):
        seconds = [
            3600 * time.hour + 60 * time.minute + time.second + time.microsecond / 1e6 for time in labels
        ]
        return np.round(1e6 * np.array(seconds)).astype("timedelta64[us]")
    if all(isinstance(label, Decimal | float) for label in labels):
        return np.array(labels, float)
    return values


def _is_geometric(places: Array) -> bool:
    """Whether the numbers span decades in even ratios, as doses do, so that a linear scale would crowd them at zero."""
    if len(places) < 3 or places.min() <= 0 or places.max() / places.min() < 100:
        return False
    steps = np.diff(np.log(np.sort(places)))
    return bool(steps.max() < 3 * steps.min())
