"""Plots of models. Each returns a matplotlib figure, to show or to save, and needs the `plot` extra."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from hosvd._cp.checks import check_pair
from hosvd._cp.model import CP
from hosvd._cp.scan import RankScan
from hosvd._tucker.model import Tucker

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

MARKED_POINTS = 30  # a line of more points is drawn without markers


def _panels(count: int, axes: Any = None) -> tuple["Figure", list[Any]]:
    """`count` axes with whole-number ticks along the bottom: the given ones, or those of a new figure."""
    try:
        from matplotlib import pyplot, ticker
    except ImportError as error:
        raise ImportError("hosvd.plot needs matplotlib: install it, or hosvd's 'plot' extra") from error
    if axes is None:
        axes = pyplot.subplots(1, count, figsize=(max(5, 3.6 * count), 3.4), layout="constrained")[1]
    panels = list(np.ravel(axes))
    if len(panels) != count:
        raise ValueError(f"this plot needs {count} axes, got {len(panels)}")
    for panel in panels:
        panel.xaxis.set_major_locator(ticker.MaxNLocator("auto", integer=True))
    return panels[0].figure, panels


def _plain(text: object) -> str:
    """A label that matplotlib will not read as a formula."""
    return str(text).replace("$", r"\$")


def _mode_names(names: Sequence[str] | None, order: int) -> list[str]:
    if names is not None and len(names) != order:
        raise ValueError(f"names must have one entry for each of {order} modes, got {names!r}")
    return [f"mode {mode}" for mode in range(order)] if names is None else list(map(_plain, names))


def spectra(model: Tucker, *, names: Sequence[str] | None = None, ax: Any = None) -> "Figure":
    """Each mode's singular values on a logarithmic scale, with a dot on the last one kept.

    Parameters
    ----------
    model : Tucker
        A model from `HOSVD` or `HOOI`.
    names : sequence of str, optional
        A name for each mode.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default, a new figure's.

    Returns
    -------
    matplotlib.figure.Figure
        The figure that holds the plot.

    Raises
    ------
    TypeError
        If the model has no singular values.

    See Also
    --------
    hosvd.Tucker.truncate : Cut the model where the values level off.

    Examples
    --------
    >>> import numpy as np, hosvd
    >>> x = np.einsum("ir,jr,kr->ijk", *np.random.default_rng(0).random((3, 10, 2)))
    >>> hosvd.plot.spectra(hosvd.HOSVD(2).fit(x)).savefig("spectra.png")
    """
    if not isinstance(model, Tucker) or not model.singular_values:
        raise TypeError(f"model must be a Tucker model from HOSVD or HOOI, got {model!r}")
    labels = _mode_names(names, len(model.shape))
    figure, (panel,) = _panels(1, ax)
    for label, values, rank in zip(labels, model.singular_values, model.rank, strict=True):
        kept = [min(rank, len(values)) - 1]
        panel.plot(np.arange(len(values)) + 1, values, "o-", markevery=kept, label=f"{label} (rank {rank})")
    if any(values.any() for values in model.singular_values):
        panel.set_yscale("log", nonpositive="mask")
    panel.set(xlabel="index", ylabel="singular value")
    panel.legend()
    return figure


def factors(model: Any, *, names: Sequence[str] | None = None, axes: Any = None) -> "Figure":
    """A CP model's factor columns, one panel for each mode and one colour for each component.

    Complex factors show their real parts, and their imaginary parts dashed.

    Parameters
    ----------
    model : CP or (weights, factors)
        The model. In a pair, the weights may be None.
    names : sequence of str, optional
        A name for each mode.
    axes : sequence of matplotlib.axes.Axes, optional
        One for each mode to draw on; by default, a new figure's.

    Returns
    -------
    matplotlib.figure.Figure
        The figure that holds the plot.

    Raises
    ------
    TypeError, ValueError
        If `model` is not a CP model, or there is not one name or axes for each mode.

    See Also
    --------
    spectra : The plot for a Tucker model.

    Examples
    --------
    >>> import numpy as np, hosvd
    >>> x = np.einsum("ir,jr,kr->ijk", *np.random.default_rng(0).random((3, 10, 2)))
    >>> hosvd.plot.factors(hosvd.CPD(2).fit(x), names=["sample", "emission", "excitation"]).savefig("factors.png")
    """
    weights, matrices = check_pair(model, "model")
    labels = _mode_names(names, len(matrices))
    figure, panels = _panels(len(matrices), axes)
    for panel, label, matrix in zip(panels, labels, matrices, strict=True):
        for component, column in enumerate(matrix.T):
            style = {"color": f"C{component}", "marker": "." if len(column) <= MARKED_POINTS else ""}
            panel.plot(column.real, label=f"{component}: {weights[component]:.3g}", **style)
            if np.iscomplexobj(column):
                panel.plot(column.imag, linestyle="--", **style)
        panel.set(xlabel=label)
    if len(weights) <= 10:  # past that, colours repeat
        panels[-1].legend(title="component: weight", fontsize="small", title_fontsize="small")
    return figure


def convergence(model: CP | Tucker, *, ax: Any = None) -> "Figure":
    """The relative error after each iteration of a fit. It may rise if the fit minimises another `objective`.

    Parameters
    ----------
    model : CP or Tucker
        A model from an iterative solver.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default, a new figure's.

    Returns
    -------
    matplotlib.figure.Figure
        The figure that holds the plot.

    Raises
    ------
    TypeError
        If the model has no `history`.

    Examples
    --------
    >>> import numpy as np, hosvd
    >>> x = np.einsum("ir,jr,kr->ijk", *np.random.default_rng(0).random((3, 10, 2)))
    >>> hosvd.plot.convergence(hosvd.CPD(1, method="als").fit(x)).savefig("convergence.png")
    """
    if not isinstance(model, CP | Tucker) or not model.n_iter:
        raise TypeError(f"model must come from an iterative solver, such as CPD or HOOI, got {model!r}")
    figure, (panel,) = _panels(1, ax)
    panel.plot(np.arange(model.n_iter) + 1, model.history, ".-" if model.n_iter <= MARKED_POINTS else "-")
    if model.history.any():
        panel.set_yscale("log", nonpositive="mask")
    panel.set(xlabel="iteration", ylabel="relative error")
    return figure


def rank_scan(scan: RankScan, *, axes: Any = None) -> "Figure":
    """Error, core consistency and agreement between starts against the rank, with the suggested one marked.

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
    figure, panels = _panels(3, axes)
    columns = {
        "relative error": scan.relative_error,
        "core consistency (cut off at 0)": np.maximum(scan.core_consistency, 0),
        "agreement between starts": scan.agreement,
    }
    for panel, (label, values) in zip(panels, columns.items(), strict=True):
        panel.plot(scan.ranks, values, "o-")
        panel.axvline(scan.suggested_rank, color="grey", linestyle=":")
        panel.set(xlabel="rank", ylabel=label)
    return figure


def precision_recall(table: "DataFrame", *, ax: Any = None) -> "Figure":
    """Precision against recall with their intervals: a line for each method, and a point for each of its rows.

    Parameters
    ----------
    table : pandas.DataFrame
        What `hosvd.tags.evaluate` returned.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default, a new figure's.

    Returns
    -------
    matplotlib.figure.Figure
        The figure that holds the plot.

    Raises
    ------
    TypeError
        If `table` is something else.

    See Also
    --------
    hosvd.tags.evaluate : Make the table.

    Examples
    --------
    >>> import numpy as np, pandas as pd, hosvd.tags
    >>> rows = np.random.default_rng(0).integers(12, size=(400, 3))
    >>> table = hosvd.tags.evaluate(pd.DataFrame(rows, columns=["user", "item", "tag"]), ["popular"])
    >>> hosvd.plot.precision_recall(table).savefig("curve.png")
    """
    if not {"method", "precision_low", "recall_low"} <= set(getattr(table, "columns", ())):
        raise TypeError(f"table must be the result of hosvd.tags.evaluate, got {type(table).__name__}")
    figure, (panel,) = _panels(1, ax)
    lines, methods = [], table.groupby("method", sort=False)
    for _, rows in methods:
        x, y = (rows[[f"{name}_low", name, f"{name}_high"]].to_numpy().T for name in ("recall", "precision"))
        lines.append(panel.errorbar(x[1], y[1], np.diff(y, axis=0), np.diff(x, axis=0), "o-", elinewidth=0.5))
    varied, what = ("query_tags", "tags in a query") if "query_tags" in table else ("k", "tags recommended")
    panel.locator_params(axis="x", integer=False)
    panel.set(
        xlabel="recall", ylabel="precision", title=f"{table[varied].min()} to {table[varied].max()} {what}"
    )
    panel.legend(lines, [_plain(method) for method, _ in methods])
    return figure
