"""The plot of an evaluation of tag recommenders."""

from typing import TYPE_CHECKING, Any

import numpy as np

from hosvd.plot._panels import make_panels, plain

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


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
    figure, (panel,) = make_panels(1, ax)
    lines, methods = [], table.groupby("method", sort=False)
    for _, rows in methods:
        x, y = (rows[[f"{name}_low", name, f"{name}_high"]].to_numpy().T for name in ("recall", "precision"))
        lines.append(panel.errorbar(x[1], y[1], np.diff(y, axis=0), np.diff(x, axis=0), "o-", elinewidth=0.5))
    varied, what = ("query_tags", "tags in a query") if "query_tags" in table else ("k", "tags recommended")
    panel.locator_params(axis="x", integer=False)
    panel.set(
        xlabel="recall", ylabel="precision", title=f"{table[varied].min()} to {table[varied].max()} {what}"
    )
    panel.legend(lines, [plain(method) for method, _ in methods])
    return figure
