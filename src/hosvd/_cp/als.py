"""Alternating least squares on an operand, plain or with momentum."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hosvd._core.normal import hadamard
from hosvd._cp.components import Components
from hosvd._linalg.normal import solve_nonnegative, solve_normal
from hosvd._linalg.products import row_gram
from hosvd._model.momentum import with_momentum
from hosvd._runtime.typing import Array
from hosvd._tensors.masked import MaskedOperand
from hosvd._tensors.operand import Operand

Steps = Iterator[tuple[Components, float]]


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

    def accelerated_steps(self, start: Components, tol: float) -> Steps:
        return with_momentum(self._sweep_ahead, start, tol)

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

    def sweep(self, start: Components, grams: Array) -> tuple[Components, float]:
        """Solve for each free mode in turn. `grams` follows the factors, in place."""
        weights, factors = start.weights, list(start.factors)
        free = [mode for mode in range(len(factors)) if mode not in self.fixed]
        for mode in free:
            gamma, psi = normal_equations(self.operand, factors, grams, mode)
            if mode in self.nonnegative:
                solution = solve_nonnegative(gamma, psi, factors[mode] * weights.astype(psi.dtype))
            else:
                solution = solve_normal(gamma, psi)
            weights, factors[mode], grams[mode] = _normalised(solution, factors[mode])
        if not free:
            mode = 0
            gamma, psi = normal_equations(self.operand, factors, grams, mode)
        # The squared distance is |X|^2 - 2 w.overlaps + w^T products w.
        last = factors[mode]
        overlaps = np.einsum("ir,ir->r", psi, last.conj(), dtype=grams.dtype).real
        products = (
            gamma * grams[mode] if gamma.ndim == 2 else np.einsum("irs,ir,is->rs", gamma, last, last.conj())
        ).real
        if not free:
            weights = solve_nonnegative(products.astype(float), overlaps[None])[0]
        result = Components(weights, factors)
        distance = self.operand.energy - 2 * weights @ overlaps + weights @ products @ weights
        size = self.operand.energy + weights @ np.abs(products) @ weights
        if distance <= self.operand.epsilon**0.5 * size:  # half the digits have cancelled
            distance = self.distance(result)
        return result, self.operand.relative(distance)

    def distance(self, components: Components) -> float:
        return self.operand.cp_distance(components.weights.astype(self.operand.dtype), components.factors)


def _normalised(solution: Array, previous: Array) -> tuple[Array, Array, Array]:
    """Lengths, unit columns and their Gram matrix. A column that vanished keeps its direction, to grow again."""
    gram = row_gram(solution.T)
    lengths = divisors = np.sqrt(gram.diagonal().real)
    vanished = lengths < 1e-30
    if vanished.any():
        solution[:, vanished] = np.where(previous[:, vanished].any(0), previous[:, vanished], 1)
        gram = row_gram(solution.T)
        lengths, divisors = np.where(vanished, 0, lengths), np.sqrt(gram.diagonal().real)
    inverses = 1 / divisors
    solution *= inverses.astype(solution.real.dtype, copy=False)
    return lengths, solution, gram * inverses * inverses[:, None]
