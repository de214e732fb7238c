"""Alternating least squares on an operand, plain or with momentum."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from hosvd._core.columns import normalise
from hosvd._core.normal import hadamard
from hosvd._cp.components import Components
from hosvd._linalg.normal import solve_nonnegative, solve_normal
from hosvd._linalg.products import row_gram
from hosvd._model.momentum import with_momentum
from hosvd._operands.base import Operand
from hosvd._operands.observed.masked import MaskedOperand
from hosvd._runtime.typing import Array

Steps = Iterator[tuple[Components, float]]

# The ridge in each sweep of a warm-up, over the squared error.
GENTLE_RIDGES = (4.0,) * 15
ANNEALED_RIDGES = tuple(np.geomspace(256, 3, 60).tolist())


def normal_equations(operand: Operand, factors: list[Array], grams: Array, mode: int) -> tuple[Array, Array]:
    """Gamma and Psi, of which A Gamma = Psi gives the best factor A of `mode`. Missing values give each row a Gamma."""
    gamma = (
        operand.row_normals(factors, mode) if isinstance(operand, MaskedOperand) else hadamard(grams, mode)
    )
    return gamma, operand.mttkrp(factors, mode)


def gram_matrices(factors: list[Array]) -> Array:
    """A^T conj(A) for each factor, stacked."""
    return np.array([row_gram(factor.T) for factor in factors])


@dataclass
class ALS:
    operand: Operand
    nonnegative: frozenset[int] = frozenset()
    fixed: frozenset[int] = frozenset()

    def steps(self, start: Components) -> Steps:
        """Plain sweeps, each with its relative error."""
        grams = gram_matrices(start.factors)
        while True:
            start, error = self.sweep(start, grams)
            yield start, error

    def accelerated_steps(
        self, start: Components, tol: float, ridges: Iterable[float] = GENTLE_RIDGES
    ) -> Steps:
        yield from with_momentum(self._sweep_ahead, self.warm_up(start, ridges), tol)

    def _sweep_ahead(self, now: Components, before: Components, momentum: float) -> tuple[Components, float]:
        if momentum:
            factors = [
                new if new is old else new + momentum * (new - old)
                for new, old in zip(now[1], before[1], strict=True)
            ]
            for mode in self.nonnegative - self.fixed:
                factors[mode] = np.maximum(factors[mode], 0)
            now = Components(np.maximum(now.weights + momentum * (now.weights - before.weights), 0), factors)
        return self.sweep(now, gram_matrices(now.factors))

    def warm_up(self, start: Components, ridges: Iterable[float]) -> Components:
        """With values missing, a few sweeps with a ridge in proportion to the squared error.

        Rows with few observations would otherwise fit them by growing without bound, and rarely recover.
        """
        if isinstance(self.operand, MaskedOperand):
            grams = gram_matrices(start.factors)
            error = min(1, self.operand.relative(self.distance(start)))
            for ridge in ridges:
                start, error = self.sweep(start, grams, ridge * error**2)
        return start

    def sweep(self, start: Components, grams: Array, noise: float = 0.0) -> tuple[Components, float]:
        """Solve for each free mode in turn. `grams` follows the factors, in place.

        `noise` is the ratio of noise to signal power for which to regularise.
        """
        operand, weights, factors = self.operand, start.weights, list(start.factors)
        free = [mode for mode in range(len(factors)) if mode not in self.fixed]
        if not free:
            return self._weigh(factors, grams)
        for mode in free:
            gamma, psi = normal_equations(operand, factors, grams, mode)
            damped = gamma
            if noise:  # the noise's variance over that of an entry of the factor
                damped = gamma + np.eye(len(weights)) * (noise * psi.size / math.prod(operand.shape))
            if mode in self.nonnegative:
                solution = solve_nonnegative(damped, psi, factors[mode] * weights.astype(psi.dtype))
            else:
                solution = solve_normal(damped, psi)
            if mode == free[-1]:
                overlap = float(np.vdot(solution, psi).real)
            weights, grams[mode] = _normalise(solution, factors[mode])
            factors[mode] = solution
        result = Components(weights, factors)
        squares = float(weights @ _component_products(gamma, solution, grams[mode]) @ weights)
        distance = operand.squared_norm - 2 * overlap + squares
        if distance <= operand.epsilon**0.5 * (
            operand.squared_norm + weights @ weights
        ):  # half the digits cancelled
            distance = self.distance(result)
        return result, operand.relative(distance)

    def _weigh(self, factors: list[Array], grams: Array) -> tuple[Components, float]:
        """With every mode fixed, the best non-negative weights."""
        gamma, psi = normal_equations(self.operand, factors, grams, 0)
        overlaps = (psi * factors[0].conj()).real.sum(0, dtype=float, keepdims=True)
        weights = solve_nonnegative(_component_products(gamma, factors[0], grams[0]), overlaps)[0]
        result = Components(weights, factors)
        return result, self.operand.relative(self.distance(result))

    def has_few_digits(self, error: float) -> bool:
        """Whether a sweep's error, which comes from a difference of squares, is too rough to report."""
        return error**2 < 1e8 * self.operand.epsilon

    def distance(self, components: Components) -> float:
        return self.operand.cp_distance(components.weights.astype(self.operand.dtype), components.factors)


def _component_products(gamma: Array, factor: Array, gram: Array) -> Array:
    """The inner products of the unit components, over the observed entries."""
    products: Array = (
        gamma * gram if gamma.ndim == 2 else np.einsum("irs,ir,is->rs", gamma, factor, factor.conj())
    )
    return products.real


def _normalise(solution: Array, previous: Array) -> tuple[Array, Array]:
    """Scale columns to length 1 in place. Returns their lengths and their new Gram matrix.

    A column that vanished keeps about its previous direction, at weight 0, so that it can grow again. A
    little of every index is mixed in, since on scattered data a component's columns may meet in no entry.
    """
    gram = row_gram(solution.T)
    if (lengths := normalise(solution, gram)) is not None:
        return lengths, gram
    vanished = gram.diagonal().real < 1e-59
    spread = np.random.default_rng(0).random((len(solution), np.count_nonzero(vanished)))
    solution[:, vanished] = previous[:, vanished] + spread * (0.1 / len(solution) ** 0.5)
    lengths, gram = _normalise(solution, previous)
    return np.where(vanished, 0, lengths), gram
