"""CPD's options `init`, `nonnegative`, `fixed` and `penalties`: checking them, and applying them to a tensor."""

import copy
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, cast

from hosvd._arrays.dense import read_only
from hosvd._cp.checks import check_factor, check_pair
from hosvd._labels.factors import align_factors, modes_of_model, new_rows, split_factor, with_modes_of
from hosvd._labels.labelled import Labelled
from hosvd._labels.modes import Mode, Modes, check_mode_or_name
from hosvd._objectives.constraints import Constraints
from hosvd._objectives.updates import Positive, Update
from hosvd._runtime.options import check_choice, check_mode
from hosvd._runtime.typing import Array, DType, Shape
from hosvd.losses import Loss
from hosvd.penalties import Penalty

if TYPE_CHECKING:
    from hosvd._cp.solver import CPD

Pair = tuple[Array, tuple[Array, ...]]


def freeze_init(init: Any, rank: int, fixed: Any = None) -> str | Pair | None:
    """A private copy of `init`, so that later changes to the caller's arrays do not reach the solver."""
    if init is None or isinstance(init, str):
        check_choice("init", init or "svd", ("svd", "random"))
        return init
    weights, factors = check_pair(init, "init", fixed)
    if len(weights) != rank:
        raise ValueError(f"init has {len(weights)} components, but rank={rank}: they must be equal")
    return with_modes_of(init, (read_only(weights.copy()), tuple(read_only(f.copy()) for f in factors)))


def freeze_modes(name: str, modes: Any) -> tuple[Mode, ...]:
    if not isinstance(modes, Iterable) or isinstance(modes, str):
        modes = [modes]
    return tuple(check_mode_or_name(f"a mode in {name}", mode) for mode in modes)


def freeze_fixed(fixed: Any, init: str | Pair | None) -> tuple[Mode, ...] | dict[Mode, Array | Labelled]:
    modes = () if fixed is None else freeze_modes("fixed", fixed)
    if isinstance(fixed, Mapping):
        return {mode: _freeze_factor(fixed[mode], f"fixed[{mode!r}]") for mode in modes}
    if modes and not isinstance(init, tuple):
        raise ValueError(
            f"fixed={fixed!r} names modes but not their factors: pass a model as init, or fixed={{mode: factor}}"
        )
    return modes


def _freeze_factor(factor: Any, name: str) -> Array | Labelled:
    data, modes = split_factor(factor, name)
    matrix = read_only(check_factor(data, name).copy())
    return matrix if modes is None else Labelled._of(matrix, modes)


def init_by_position(init: Any, modes: Modes | None) -> Any:
    """`init` in the order of the data's modes and labels, with rows of NaN for labels that are new."""
    if not isinstance(init, tuple):
        return init
    return init[0], tuple(align_factors(init[1], modes_of_model(init), modes, "init", partly=True)[0])


def freeze_penalties(penalties: Any) -> dict[Mode, Penalty]:
    penalties = {} if penalties is None else penalties
    if not isinstance(penalties, Mapping) or not all(
        isinstance(each, Penalty) for each in penalties.values()
    ):
        raise TypeError(
            f"penalties must map modes to one penalty each, as in {{1: hosvd.penalties.Smooth()}}, got {penalties!r}"
        )
    return dict(zip(freeze_modes("penalties", penalties), penalties.values(), strict=True))


def resolve_constraints(solver: "CPD", shape: Shape, dtype: DType, loss: Loss) -> Constraints:
    """The `solver` names modes by position."""
    order, rank, nonnegative = len(shape), solver.rank, loss.nonnegative or solver.nonnegative
    named: Any = range(order) if nonnegative is True else nonnegative or ()
    bounded = frozenset(check_mode("a mode in nonnegative", mode, order) for mode in named)
    held, fixed = {}, cast(Any, solver.fixed)
    for name in fixed:
        mode = check_mode("a mode in fixed", name, order)
        factor = fixed[name] if isinstance(fixed, Mapping) else solver.init[1][mode]
        if not isinstance(fixed, Mapping) and (len(factor) < shape[mode] or new_rows(factor).any()):
            raise ValueError(
                f"mode {name} is fixed, but init lacks rows for some of its slices: leave it free"
            )
        if factor.shape != (wanted := (shape[mode], rank)):
            raise ValueError(f"fixed[{name}] must have shape {wanted}, got {factor.shape}")
        if not factor.any(0).all():
            raise ValueError(
                f"fixed mode {name} has a column of zeros, which erases its component: remove it"
            )
        if mode in bounded and dtype.kind != "c" and factor.min() < 0:
            raise ValueError(f"fixed mode {name} has negative entries: leave it out of nonnegative")
        held[mode] = factor.astype(dtype)
    penalties = solver.penalties or {}
    chosen = {check_mode("a mode in penalties", name, order): each for name, each in penalties.items()}
    if len(chosen) < len(penalties) or chosen.keys() & held.keys():
        raise ValueError(f"penalties names a mode twice, or one that is fixed: got modes {list(penalties)}")
    bounded |= {mode for mode, penalty in chosen.items() if penalty.nonnegative}
    updates = {
        mode: Positive() if loss.nonnegative else Update(nonnegative=mode in bounded) for mode in range(order)
    }
    for mode, penalty in chosen.items():
        updates[mode] = copy.copy(penalty)
        vars(updates[mode]).update(nonnegative=mode in bounded)
    for mode, update in updates.items():
        update.check((shape[mode], rank), dtype, mode)
    return Constraints({mode: update for mode, update in updates.items() if mode not in held}, held, bounded)
