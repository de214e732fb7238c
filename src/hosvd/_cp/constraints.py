"""CPD's `init`, `nonnegative` and `fixed` options, resolved against a tensor."""

import numbers
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from hosvd._cp.components import (
    Components,
    check_factor,
    check_pair,
    column_lengths,
    normal_form,
    with_unit_columns,
)
from hosvd._cp.starts import feasible
from hosvd._model.base import read_only
from hosvd._operands.base import Operand
from hosvd._runtime.options import check_choice, check_count, check_mode
from hosvd._runtime.typing import Array

Pair = tuple[Array, tuple[Array, ...]]


def freeze_init(init: Any, rank: int) -> str | Pair | None:
    """A private copy of `init`, so that later changes to the caller's arrays do not reach the solver."""
    if init is None or isinstance(init, str):
        check_choice("init", init or "svd", ("svd", "random"))
        return init
    weights, factors = check_pair(init, "init")
    if len(weights) != rank:
        raise ValueError(f"init has {len(weights)} components, but rank={rank}: they must be equal")
    return read_only(weights.copy()), tuple(read_only(factor.copy()) for factor in factors)


def freeze_modes(name: str, modes: Any) -> tuple[int, ...]:
    if isinstance(modes, numbers.Integral):
        modes = [modes]
    if not isinstance(modes, Iterable) or isinstance(modes, str):
        raise TypeError(f"{name} must be a mode or a list of modes, got {modes!r}")
    return tuple(check_count(f"a mode in {name}", mode, minimum=-64) for mode in modes)


def freeze_fixed(fixed: Any, init: str | Pair | None) -> tuple[int, ...] | dict[int, Array]:
    modes = () if fixed is None else freeze_modes("fixed", fixed)
    if isinstance(fixed, Mapping):
        return {mode: read_only(check_factor(fixed[mode], f"fixed[{mode}]").copy()) for mode in modes}
    if modes and not isinstance(init, tuple):
        raise ValueError(
            f"fixed={fixed!r} names modes but not their factors: pass a model as init, or fixed={{mode: factor}}"
        )
    return modes


def check_init_fits(init: Pair, shape: tuple[int, ...]) -> None:
    if tuple(map(len, init[1])) != shape:
        raise ValueError(
            f"init has shape {tuple(map(len, init[1]))}, but x has shape {shape}: they must be equal"
        )


class Constraints(NamedTuple):
    """The non-negative free modes, the modes with no constraint, and the fixed factors as they were given."""

    nonnegative: frozenset[int]
    signed: frozenset[int]
    fixed: dict[int, Array]

    @classmethod
    def resolve(
        cls, operand: Operand, rank: int, nonnegative: bool | Iterable[int], fixed: Any, init: Any
    ) -> "Constraints":
        order = len(operand.shape)
        if isinstance(nonnegative, bool):
            nonnegative = range(order) if nonnegative else ()
        bounded = frozenset(check_mode("a mode in nonnegative", mode, order) for mode in nonnegative)
        if bounded and operand.dtype.kind == "c":
            raise ValueError("nonnegative needs real data and factors, and these are complex: leave it out")
        held = {}
        for named in fixed:
            mode = check_mode("a mode in fixed", named, order)
            factor = fixed[named] if isinstance(fixed, Mapping) else init[1][mode]
            if factor.shape != (operand.shape[mode], rank):
                raise ValueError(
                    f"fixed[{named}] must have shape {(operand.shape[mode], rank)}, got {factor.shape}"
                )
            if not factor.any(0).all():
                raise ValueError(
                    f"fixed mode {named} has a column of zeros, which erases its component: remove it"
                )
            if mode in bounded and factor.min() < 0:
                raise ValueError(f"fixed mode {named} has negative entries: leave it out of nonnegative")
            held[mode] = factor.astype(operand.dtype)
        return cls(bounded - set(held), frozenset(range(order)) - bounded - set(held), held)

    def impose(self, start: Components) -> Components:
        weights, factors = feasible(start, self.nonnegative, self.signed)
        factors = list(factors)
        for mode, factor in self.fixed.items():
            factors[mode] = with_unit_columns([factor], factor.dtype).factors[0]
        return Components(weights, factors)

    def finish(self, fit: Components, rank: int) -> Components:
        """The normal form, with `rank` components and the fixed factors as they were given."""
        if missing := rank - len(fit.weights):
            factors = [
                np.hstack([f, np.eye(len(f), 1, dtype=f.dtype).repeat(missing, 1)]) for f in fit.factors
            ]
            fit = Components(np.pad(fit.weights, (0, missing)), factors)
        weights, factors = normal_form(fit, self.signed, sort=not self.fixed)
        for mode, factor in self.fixed.items():
            weights, factors[mode] = weights / column_lengths(factor), factor
        return Components(weights, factors)
