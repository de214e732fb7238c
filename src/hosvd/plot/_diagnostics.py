"""Plots for judging a CP model: the scan of ranks, the influence of slices, and two halves."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from hosvd._cp.diagnostics.influence import Influence
from hosvd._cp.diagnostics.scan import RankScan
from hosvd._cp.diagnostics.split_half import SplitHalf
from hosvd._runtime.typing import Array
from hosvd.plot._mode_axis import mode_axes
from hosvd.plot._panels import component_legend, make_panels, short_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_NAMED = 15  # More labels would hide each other.
# A residual stands out if it is this many robust deviations above the median, and also this many times the median.
FAR_DEVIATIONS, FAR_RATIO = 3.5, 1.25
HIGH_LEVERAGE = 3  # times the mean, as is usual in regression


def rank_scan(scan: RankScan, *, axes: Any = None) -> "Figure":
    """Errors, core consistency and stability against the rank, with the suggested and the degenerate ones marked.

    The error of the fit is drawn beside the held-out error only for squares, where the two are on one scale.

    Parameters
    ----------
    scan : RankScan
        What `hosvd.rank_scan` returned.
    axes : sequence of matplotlib.axes.Axes, optional
        Three axes to draw on; by default, a new figure's.

    Returns
    -------
    matplotlib.figure.Figure
        The figure that holds the plot.

    Raises
    ------
    TypeError, ValueError
        If `scan` is something else, or there are not three axes.

    See Also
    --------
    hosvd.rank_scan : Make the table.

    Examples
    --------
    >>> import numpy as np, hosvd
    >>> x = np.einsum("ir,jr,kr->ijk", *np.random.default_rng(0).random((3, 10, 2)))
    >>> hosvd.plot.rank_scan(hosvd.rank_scan(x, [1, 2])).savefig("scan.png")
    """
    if not isinstance(scan, RankScan):
        raise TypeError(f"scan must be the result of hosvd.rank_scan, got {type(scan).__name__}")
    figure, panels = make_panels(3, axes)
    errors, consistency, likeness = panels
    squares = scan.models[scan.ranks[0]].loss == "squares"
    if squares:
        errors.plot(scan.ranks, scan.relative_error, "o--", color="C7", label="fitted")
    errors.plot(scan.ranks, scan.held_out_error, "o-", color="C0", label="held out")
    if np.all(scan.held_out_error > 0) and scan.held_out_error.max() > 10 * scan.held_out_error.min():
        errors.set_yscale("log", nonpositive="mask")
    consistency.plot(scan.ranks, np.maximum(scan.core_consistency, 0), "o-")
    likeness.plot(scan.ranks, scan.agreement, "o--", color="C7", label="between starts")
    likeness.plot(scan.ranks, scan.stability, "o-", color="C0", label="stability")
    errors.set(ylabel="relative error" if squares else "error")
    consistency.set(ylabel="core consistency (cut off at 0)", ylim=(-5, 105))
    likeness.set(ylabel="match of components", ylim=(-0.05, 1.05))
    for panel in panels:
        panel.set(xlabel="rank")
        if scan.suggested_rank is not None:
            panel.axvline(
                scan.suggested_rank, color="C2", linestyle=":", label="suggested" * (panel is errors)
            )
    if scan.degenerate.any():
        marked = scan.ranks[scan.degenerate], scan.held_out_error[scan.degenerate]
        errors.plot(*marked, "x", color="C3", markersize=11, markeredgewidth=2, label="degenerate")
    errors.legend(fontsize="small")
    likeness.legend(fontsize="small")
    return figure


def influence(found: Influence, *, ax: Any = None) -> "Figure":
    """Each slice's residual against its leverage, with the labels of those that stand out in either.

    Parameters
    ----------
    found : Influence
        What `hosvd.influence` returned.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default, a new figure's.

    Returns
    -------
    matplotlib.figure.Figure
        The figure that holds the plot.

    Raises
    ------
    TypeError
        If `found` is something else.

    See Also
    --------
    hosvd.influence : Compute the two.

    Notes
    -----
    Up to 15 slices are named: those whose residual is 3.5 robust deviations and a quarter above the median, or whose
    leverage is three times the mean or halfway from it to 1.

    Examples
    --------
    >>> import numpy as np, hosvd
    >>> x = np.einsum("ir,jr,kr->ijk", *np.random.default_rng(0).random((3, 10, 2)))
    >>> hosvd.plot.influence(hosvd.influence(hosvd.CPD(1).fit(x), x)).savefig("influence.png")
    """
    if not isinstance(found, Influence):
        raise TypeError(f"found must be the result of hosvd.influence, got {type(found).__name__}")
    figure, (panel,) = make_panels(1, ax)
    leverage, residual = np.asarray(found.leverage), np.asarray(found.residual)
    labels = getattr(found.leverage, "index", range(len(leverage)))
    panel.plot(leverage, residual, "o", markersize=5, alpha=0.7)
    for index in _outliers(leverage, residual):
        # The text goes towards the middle, so that it stays inside the axes.
        on_right = leverage[index] > 0.7 * leverage.max()
        panel.annotate(
            short_text(labels[index]),
            (leverage[index], residual[index]),
            (-4 if on_right else 4, 3),
            textcoords="offset points",
            horizontalalignment="right" if on_right else "left",
            fontsize="small",
        )
    panel.locator_params(axis="x", integer=False, steps=[1, 2, 5, 10])
    panel.set(xlabel="leverage", xlim=(0, 1.08 * leverage.max() or 1))
    panel.set(ylabel="residual", ylim=(0, 1.12 * residual.max() or 1))
    return figure


def _outliers(leverage: Array, residual: Array) -> Array:
    """The slices that exceed the limit of either measure or, if there are many, those that do so the most."""
    seen = residual[residual > 0] if residual.any() else np.ones(1)  # A slice without observations has 0.
    median = np.median(seen)
    deviation = 1.4826 * np.median(np.abs(seen - median))
    far = max(median + FAR_DEVIATIONS * deviation, FAR_RATIO * median)
    # A leverage is at most 1, so among few slices it is high from halfway between the mean and that.
    high = min(HIGH_LEVERAGE * leverage.mean(), (1 + leverage.mean()) / 2) or 1
    excess = np.maximum(residual / far, leverage / high)
    worst = np.argsort(excess)[-MOST_NAMED:]
    return np.sort(worst[excess[worst] > 1 + 1e-6])


def split_half(
    halves: SplitHalf, *, names: Sequence[str] | None = None, categorical: Any = (), axes: Any = None
) -> "Figure":
    """The factors of two halves over each other, one panel for each mode but the one that was split.

    Paired components share a colour, and the second half's are dashed or hollow, with their signs turned to match.
    Complex factors show their real parts.

    Parameters
    ----------
    halves : SplitHalf
        What `hosvd.split_half` returned.
    names : sequence of str, optional
        A name for each mode, the split one too; by default, the models' own.
    categorical : mode or sequence of modes
        Modes to draw as categories although they are numbered.
    axes : sequence of matplotlib.axes.Axes, optional
        One for each panel to draw on; by default, a new figure's.

    Returns
    -------
    matplotlib.figure.Figure
        The figure that holds the plot.

    Raises
    ------
    TypeError, ValueError
        If `halves` is something else, or the number of names or axes is wrong.

    See Also
    --------
    hosvd.split_half : Fit the halves.

    Examples
    --------
    >>> import numpy as np, hosvd
    >>> x = np.einsum("ir,jr,kr->ijk", *np.random.default_rng(0).random((3, 10, 2)))
    >>> hosvd.plot.split_half(hosvd.split_half(hosvd.CPD(2), x)).savefig("halves.png")
    """
    if not isinstance(halves, SplitHalf):
        raise TypeError(f"halves must be the result of hosvd.split_half, got {type(halves).__name__}")
    first, second = halves.models
    bottoms = mode_axes(first._modes, first.shape, names, categorical)
    shown = [mode for mode in range(len(bottoms)) if mode != halves.mode]
    figure, panels = make_panels(len(shown), axes)
    for panel, mode in zip(panels, shown, strict=True):
        for one, other, score in zip(*halves.match, strict=True):
            column, partner = first.factors[mode][:, one], second.factors[mode][:, other]
            partner = partner * np.exp(1j * np.angle(np.vdot(partner, column)))
            bottoms[mode].draw(panel, column.real, one, first.rank, alpha=0.6, label=f"{one}: {score:.3f}")
            bottoms[mode].draw(panel, partner.real, one, first.rank, second=True)
        bottoms[mode].label(panel)
    component_legend(panels[-1], first.rank, "match", beside=axes is None)
    return figure
