"""What all plots share: their axes, and users' text in them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from hosvd._labels.modes import Modes
from hosvd._runtime.optional import require
from hosvd._runtime.text import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MARKED_POINTS = 30  # a line of more points is drawn without markers
COLOURS = 10  # past so many components, colours repeat and a legend would mislead
LONGEST_TEXT = 20  # characters of a label that are shown


def make_panels(count: int, axes: Any = None) -> tuple["Figure", list[Any]]:
    """`count` axes with whole-number ticks along the bottom: the given ones, or those of a new figure."""
    pyplot, ticker = (require(f"matplotlib.{name}", "hosvd.plot", "plot") for name in ("pyplot", "ticker"))
    if axes is None:
        axes = pyplot.subplots(1, count, figsize=(max(5, 3.6 * count), 3.4), layout="constrained")[1]
    panels = list(np.ravel(axes))
    if len(panels) != count:
        raise ValueError(f"this plot needs {count} axes, got {len(panels)}")
    for panel in panels:
        panel.xaxis.set_major_locator(ticker.MaxNLocator("auto", integer=True))
    return panels[0].figure.figure, panels  # the whole figure, also of axes in a subfigure


def component_legend(panel: Any, rank: int, title: str, *, beside: bool) -> None:
    """The legend goes `beside` the panel in a figure of our own, whose layout makes room for it there."""
    if rank <= COLOURS:
        place = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False} if beside else {}
        panel.legend(title=f"component:\n{title}", fontsize="small", title_fontsize="small", **place)


def plain(text: object) -> str:
    """A label that matplotlib will not read as a formula, and that an SVG file can hold."""
    return "\n".join(map(printable, str(text).split("\n"))).replace("$", r"\$")


def short_text(label: object) -> str:
    """One index's label, cut so that it leaves room for the plot."""
    text = ", ".join(map(str, label)) if isinstance(label, tuple) else str(label)
    text = printable(" ".join(text.removesuffix(" 00:00:00").split()))
    half = LONGEST_TEXT // 2
    return plain(text if len(text) <= LONGEST_TEXT else f"{text[: half - 1]}…{text[-half:]}")


def mode_names(names: Sequence[str] | None, modes: Modes | None, order: int) -> list[str]:
    """The names that were asked for, or else the model's own."""
    if names is not None and len(names) != order:
        raise ValueError(f"names must have one entry for each of {order} modes, got {names!r}")
    chosen = names if names is not None else modes.dims if modes else [None] * order
    return [f"mode {mode}" if name is None else plain(name) for mode, name in enumerate(chosen)]
