"""Plots of one model: its spectra, its factors and its convergence."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from hosvd._coupled.model import CoupledCP
from hosvd._cp.checks import check_pair
from hosvd._labels.factors import modes_of_model
from hosvd._linalg.products import unfold
from hosvd._model.fitted import Fitted
from hosvd._objectives.components import column_lengths
from hosvd._parafac2.model import PARAFAC2Model
from hosvd._runtime.typing import Array
from hosvd._studies.bootstrap import Bootstrap
from hosvd._tucker.model import Tucker
from hosvd.plot._mode_axis import ModeAxis, mode_axes
from hosvd.plot._panels import MARKED_POINTS, component_legend, make_panels, mode_names

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LEGEND_INCHES = 0.7
MOST_PROFILES = 20


def spectra(model: Tucker, *, names: Sequence[str] | None = None, ax: Any = None) -> "Figure":
    """Each mode's singular values on a logarithmic scale, with a dot on the last one kept.

    Parameters
    ----------
    model : Tucker
        A model from `HOSVD` or `HOOI`.
    names : sequence of str, optional
        A name for each mode; by default, the model's own.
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
    labels = mode_names(names, model._modes, len(model.shape))
    figure, (panel,) = make_panels(1, ax)
    for label, values, rank in zip(labels, model.singular_values, model.rank, strict=True):
        kept = [min(rank, len(values)) - 1]
        panel.plot(np.arange(len(values)) + 1, values, "o-", markevery=kept, label=f"{label} (rank {rank})")
    if any(values.any() for values in model.singular_values):
        panel.set_yscale("log", nonpositive="mask")
    panel.set(xlabel="index", ylabel="singular value")
    panel.legend()
    return figure


def factors(
    model: Any,
    *,
    names: Sequence[str] | None = None,
    categorical: Any = (),
    level: float = 0.95,
    axes: Any = None,
) -> "Figure":
    """A model's factor columns, one panel for each mode and one colour for each component.

    Over positions, numbers or dates, a column is a line. Over names, or whole numbers in no order, it is bars or, if
    there are many, points. Complex factors show their real parts, and their imaginary parts dashed or hollow.

    The components of a Tucker model differ from mode to mode, so each panel has a legend, with the norms of their
    slices of the core. A mode left whole has no panel. Of a PARAFAC2 model, the profiles of up to 20 evenly spaced
    slices are drawn over each other. A coupled model has a panel for each name, and its legend gives each component's
    weight in each block.

    Parameters
    ----------
    model : CP, (weights, factors), Tucker, PARAFAC2Model, CoupledCP or Bootstrap
        The model. In a pair, the weights may be None. A `Bootstrap` adds its intervals, as bands or whiskers.
    names : sequence of str, optional
        A name for each mode; by default, the model's own.
    categorical : mode or sequence of modes
        Modes to draw as categories although they are numbered, such as that of the samples.
    level : float
        That of a `Bootstrap`'s intervals.
    axes : sequence of matplotlib.axes.Axes, optional
        One for each mode to draw on; by default, a new figure's.

    Returns
    -------
    matplotlib.figure.Figure
        The figure that holds the plot.

    Raises
    ------
    TypeError, ValueError
        If `model` is none of those, or there is not one name or axes for each mode.

    See Also
    --------
    spectra : The singular values of a Tucker model.

    Notes
    -----
    A table's column of the type `category` is drawn as categories too. Doses that span decades get a logarithmic
    axis, with a zero control to their left.

    Examples
    --------
    >>> import numpy as np, hosvd
    >>> x = np.einsum("ir,jr,kr->ijk", *np.random.default_rng(0).random((3, 10, 2)))
    >>> hosvd.plot.factors(hosvd.CPD(2).fit(x), names=["sample", "emission", "excitation"]).savefig("factors.png")
    """
    if isinstance(model, Tucker):
        return _tucker_factors(model, mode_axes(model._modes, model.shape, names, categorical), axes)
    if isinstance(model, PARAFAC2Model):
        return _parafac2_factors(model, names, categorical, axes)
    found = model if isinstance(model, Bootstrap) else None
    model = found.model if found else model
    if isinstance(model, CoupledCP):
        weights, matrices = model.weights.T, list(model.factors.values())
        title = "weight in each block"
    else:
        weights, matrices = check_pair(model, "model")
        title = "weight"
    bottoms = mode_axes(modes_of_model(model), tuple(map(len, matrices)), names, categorical)
    figure, panels = make_panels(len(matrices), axes)
    for mode, (panel, bottom, matrix) in enumerate(zip(panels, bottoms, matrices, strict=True)):
        _draw_columns(panel, bottom, matrix, weights)
        if found:
            low, high = found.interval(model.dims[mode] if model.dims else mode, level)
            bottom.draw_intervals(panel, low.real, high.real)
            if np.iscomplexobj(low):
                bottom.draw_intervals(panel, low.imag, high.imag)
    component_legend(panels[-1], len(weights), title, beside=axes is None)
    return figure


def _tucker_factors(model: Tucker, bottoms: Sequence[ModeAxis], axes: Any) -> "Figure":
    drawn = [mode for mode in range(len(bottoms)) if mode not in model.whole_modes]
    if not drawn:
        raise ValueError("every mode of this model was left whole, so it has no factor to draw")
    figure, panels = make_panels(len(drawn), axes)
    for panel, mode in zip(panels, drawn, strict=True):
        sizes = column_lengths(unfold(model.core, mode).T)
        _draw_columns(panel, bottoms[mode], model.factors[mode], sizes)
        component_legend(panel, len(sizes), "norm", beside=axes is None)
    if axes is None:
        figure.set_figwidth(figure.get_figwidth() + LEGEND_INCHES * len(drawn))
    return figure


def _parafac2_factors(
    model: PARAFAC2Model, names: Sequence[str] | None, categorical: Any, axes: Any
) -> "Figure":
    amounts, profiles, loadings = model.factors
    modes = model._modes
    bottoms = mode_axes(modes, tuple(map(len, model._stacked)), names, categorical)
    figure, panels = make_panels(3, axes)
    for mode, matrix in (0, amounts), (2, loadings):
        _draw_columns(panels[mode], bottoms[mode], matrix, model.weights)
    shown = range(0, len(profiles), math.ceil(len(profiles) / MOST_PROFILES))
    ends = model._lengths.cumsum()
    title = mode_names(names, modes, 3)[1]
    labels = [modes[1].take(slice(ends[k] - len(profiles[k]), ends[k])) if modes else None for k in shown]
    rows = [ModeAxis(title, own, len(profiles[k]), False) for k, own in zip(shown, labels, strict=True)]
    # Names differ from slice to slice, so only positions can be shared.
    if not all(each.is_scale for each in rows):
        rows = [ModeAxis(title, None, len(profiles[k]), False) for k in shown]
    for k, bottom in zip(shown, rows, strict=True):
        for component, column in enumerate(profiles[k].T):
            bottom.draw(panels[1], column, component, model.rank, linewidth=0.8, alpha=0.7)
    rows[0].label(panels[1])
    component_legend(panels[-1], model.rank, "weight", beside=axes is None)
    return figure


def _draw_columns(panel: Any, bottom: ModeAxis, matrix: Array, sizes: Array) -> None:
    for component, (column, size) in enumerate(zip(matrix.T, sizes, strict=True)):
        text = ", ".join(f"{each:.3g}" for each in np.ravel(size))
        bottom.draw(panel, column.real, component, len(sizes), label=f"{component}: {text}")
        if np.iscomplexobj(column):
            bottom.draw(panel, column.imag, component, len(sizes), second=True)
    bottom.label(panel)


def convergence(model: Fitted, *, ax: Any = None) -> "Figure":
    """The relative error after each iteration of a fit. It may rise if the fit minimises another `objective`.

    Parameters
    ----------
    model : CP, Tucker or another model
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
    if not isinstance(model, Fitted) or not model.n_iter:
        raise TypeError(f"model must come from an iterative solver, such as CPD or HOOI, got {model!r}")
    figure, (panel,) = make_panels(1, ax)
    panel.plot(np.arange(model.n_iter) + 1, model.history, ".-" if model.n_iter <= MARKED_POINTS else "-")
    if model.history.any():
        panel.set_yscale("log", nonpositive="mask")
    panel.set(xlabel="iteration", ylabel="relative error")
    return figure
