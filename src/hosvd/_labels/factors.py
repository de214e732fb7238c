"""Factors that carry labels: a model that is given as a start or for comparison, and factors to hold fixed."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hosvd._labels.labelled import Labelled, split_labels
from hosvd._labels.labels import UNKNOWN, Labels
from hosvd._labels.matching import are_positions, match_axes, match_rows, refuse_labels, some
from hosvd._labels.modes import Modes
from hosvd._runtime.typing import Array, Shape


class LabelledPair(tuple[Any, ...]):
    """The arrays of a model, as a solver keeps its `init`, together with the labels of the factors' rows."""

    _modes: Modes | None = None


def with_modes_of(model: Any, pair: tuple[Any, ...]) -> tuple[Any, ...]:
    """`pair`, which holds the arrays of `model`, with that model's labels if it has any."""
    if (modes := modes_of_model(model)) is None:
        return pair
    labelled = LabelledPair(pair)
    labelled._modes = modes
    return labelled


def modes_of_model(model: Any) -> Modes | None:
    """The modes of one of our models, or of a pair whose factors are DataFrames or DataArrays."""
    if hasattr(model, "_modes"):
        modes: Modes | None = model._modes
        return modes
    factors = model[1] if isinstance(model, Sequence) and len(model) == 2 else getattr(model, "factors", ())
    return modes_of_factors(factors) if isinstance(factors, list | tuple) else None


def split_factor(factor: Any, name: str) -> tuple[Any, Modes | None]:
    """`split_labels` for a factor. NumPy would stack a list of labelled vectors by position."""
    if isinstance(factor, list | tuple) and any(split_labels(row)[1] is not None for row in factor):
        raise TypeError(
            f"{name} is a list of labelled vectors: join them into one DataFrame, as pandas.concat does"
        )
    return split_labels(factor)


def modes_of_factors(factors: Sequence[Any]) -> Modes | None:
    """The labels of the factors' rows, if any has some."""
    found = [split_labels(factor)[1] for factor in factors]
    if all(own is None or (own[0].positional and own[0].name is None) for own in found):
        return None
    return Modes(
        Labels.counting(None, len(factor)) if own is None else own[0]
        for factor, own in zip(factors, found, strict=True)
    )


def align_factors(
    factors: Sequence[Array],
    own: Modes | None,
    wanted: Modes | None,
    what: str,
    other: str = "x",
    *,
    skip: Sequence[int] = (),
    partly: bool = False,
) -> tuple[list[Array], list[int]]:
    """A model's factors in the order of the `wanted` modes and labels, and the position that each had.

    Plain factors are taken to be in that order. The rows of the modes in `skip` stay as they are. With `partly`, a
    label that the model lacks gets a row of NaN, and a mode without labels may have another length.
    """
    if own is None:
        return list(factors), list(range(len(factors)))
    if wanted is None:
        raise refuse_labels(what, other, "its plain arrays, as tuple(model) gives them")
    axes = [axis for axis in match_axes(wanted, own, what, other) if axis is not None]
    if len(axes) < len(wanted):
        raise ValueError(f"{what} has the modes {own.dims}, but {other} has {wanted.dims}")
    aligned = []
    for mode, axis in enumerate(axes):
        stays = mode in skip or (partly and wanted[mode].positional and own[axis].positional)
        rows = None if stays else match_rows(wanted[mode], own[axis], what, other, partly=partly, anew=partly)
        factor = factors[axis]
        aligned.append(factor if rows is None else np.where((rows == UNKNOWN)[:, None], np.nan, factor[rows]))
    return aligned, axes


def padded(factors: Sequence[Array], shape: Shape) -> list[Array]:
    """The factors of `init`, with rows of NaN for the slices that the data has gained at the end of any mode."""
    given = tuple(map(len, factors))
    if len(given) != len(shape) or any(rows > size for rows, size in zip(given, shape, strict=True)):
        raise ValueError(
            f"init has shape {given}, but x has shape {shape}: x may have gained slices, but only labels can tell "
            "which it has lost"
        )
    return [
        factor if rows == size else np.pad(factor, [(0, size - rows), (0, 0)], constant_values=np.nan)
        for factor, rows, size in zip(factors, given, shape, strict=True)
    ]


def new_rows(factor: Array) -> Array:
    return np.asarray(np.isnan(factor[:, 0]))


def growing_modes(factors: Sequence[Array]) -> list[int]:
    """The modes of a `padded` init that have new rows. That of which least is known is first, as the others need it."""
    shares = {mode: share for mode, factor in enumerate(factors) if (share := new_rows(factor).mean())}
    if len(unknown := [mode for mode, share in shares.items() if share == 1]) > 1:
        raise ValueError(
            f"init has none of the labels of x in the modes {unknown}, so it says too little about x: only one mode "
            "may be wholly new"
        )
    return sorted(shares, key=lambda mode: -shares[mode])


def align_fixed(factors: dict[int, Any], modes: Modes | None) -> dict[int, Array]:
    """The factors of some modes, each plain or `Labelled`, with their rows in the order of the data's labels.

    Components that have names are brought into one order too.
    """
    aligned: dict[int, Array] = {}
    components: dict[str, Labels | None] = {}
    for mode, factor in factors.items():
        what = f"fixed[{mode if modes is None else modes[mode].name!r}]"
        if not isinstance(factor, Labelled):
            aligned[mode], components[what] = factor, None
            continue
        matrix, (rows, columns) = factor.data, factor._modes
        if modes is None:
            if not rows.positional or rows.name is not None:
                raise refuse_labels(what, "x")
        else:
            if columns.name == modes[mode].name != rows.name:
                matrix, rows, columns = matrix.T, columns, rows
            if rows.name not in (None, modes[mode].name):
                raise ValueError(
                    f"{what} has the modes {factor.dims}, of which neither is {modes[mode].name!r}: rename one"
                )
            if (found := match_rows(modes[mode], rows, what, "x")) is not None:
                matrix = matrix[found]
        aligned[mode], components[what] = np.asarray(matrix), columns
    orders = _component_orders(components)
    return {mode: matrix[:, order] for (mode, matrix), order in zip(aligned.items(), orders, strict=True)}


def align_components(
    weights: Any, factors: Sequence[Any], name: str, fixed: Any = None
) -> tuple[Any, list[Any]]:
    """The weights and factors of a CP pair, with the components that have names in one order.

    That is the order of the `fixed` factors beside which the pair is a start, if any of those has names.
    """
    parts = {f"factor {mode} of {name}": factor for mode, factor in enumerate(factors)}
    columns = {what: _columns(factor, what) for what, factor in parts.items()}
    if (own := split_labels(weights)[1]) is not None:
        columns[f"the weights of {name}"] = own[-1]
    leading = {}
    if isinstance(fixed, Mapping) and any(own is not None for own in columns.values()):
        held = {
            f"fixed[{mode!r}]": _columns(factor, f"fixed[{mode!r}]", mode) for mode, factor in fixed.items()
        }
        leading = {what: own for what, own in held.items() if own is not None}
    orders = _component_orders(leading | columns)[len(leading) :]
    moved = [_reordered(given, order) for given, order in zip([*factors, weights], orders, strict=False)]
    return moved[-1] if len(moved) > len(factors) else weights, moved[: len(factors)]


def align_with_core(core: Any, factors: Sequence[Any]) -> list[Any]:
    """The factors of a Tucker pair, with columns that have names in the order of the core's labels, if it has any."""
    columns = [_columns(factor, f"factor {mode}") for mode, factor in enumerate(factors)]
    axes = split_labels(core)[1]
    if axes is None or len(axes) != len(factors):
        return list(factors)
    aligned = []
    for mode, (factor, own) in enumerate(zip(factors, columns, strict=True)):
        if own is not None and own.name in axes.dims and own.name not in (None, axes[mode].name):
            raise ValueError(
                f"factor {mode} has columns of {own.name!r}, but the core has the modes {axes.dims}: transpose it"
            )
        aligned.append(
            _reordered(factor, _component_orders({"the core": axes[mode], f"factor {mode}": own})[1])
        )
    return aligned


def _columns(factor: Any, name: str, mode: object = None) -> Labels | None:
    """The labels of a factor's components. They are its rows only if its columns have the name of its `mode`."""
    if (own := split_factor(factor, name)[1]) is None:
        return None
    return own[0] if mode is not None and own[-1].name == mode else own[-1]


def _reordered(matrix: Any, order: Array | slice) -> Any:
    return matrix if isinstance(order, slice) else np.asarray(matrix)[..., order]


def _component_orders(components: dict[str, Labels | None]) -> list[Array | slice]:
    """For each matrix, the index that puts its columns in the order of the first one whose columns have names."""
    given = {what: labels for what, labels in components.items() if labels is not None}
    # Columns that pandas has merely numbered can be aligned with others that have those numbers.
    numbered = all(map(are_positions, given.values()))
    named = {what: labels for what, labels in given.items() if numbered or not labels.positional}
    orders: dict[str, Array] = {}
    first = next(iter(named), "")
    for what, labels in named.items():
        wanted = named[first]
        if len(labels) != len(wanted) or labels.has_values_of(wanted):
            continue  # A wrong number of columns is reported where the shapes are checked.
        orders[what] = labels.find(wanted.values)
        if sorted(orders[what]) != list(range(len(labels))):
            raise ValueError(
                f"the components of {what} are {some(labels.values)}, but those of {first} are "
                f"{some(wanted.values)}: give them the same names, each once"
            )
    if orders and (unnamed := [what for what in components if what not in named]):
        raise ValueError(
            f"{first} and {next(iter(orders))} have their components in different orders, so it is unclear which "
            f"order {unnamed[0]} has: name its columns too"
        )
    return [orders.get(what, slice(None)) for what in components]
