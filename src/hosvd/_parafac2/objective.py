"""A sweep of the direct fit of PARAFAC2 (Kiers, ten Berge and Bro, 1999), on the stack of all slices.

Slice k is P_k H D_k C^T, where P_k has orthonormal columns and D_k is diagonal. The stack is thus a matrix U C^T, so
any operand gives the normal equations of C and of U. Those of U hold all that P_k, H and D_k need of the data. So a
sweep reads it twice, and is one of CP-ALS on the P_k^T X_k without forming those.

Non-negative profiles B_k = P_k H come from the method of multipliers, which pulls each towards a non-negative matrix.
The pull's quadratic term does not depend on P_k, since B_k^T B_k does not, so P_k is still a polar factor.
"""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from hosvd._core.columns import normalise
from hosvd._core.parafac2 import polar_factors
from hosvd._fit.objective import Iterate, Objective
from hosvd._linalg.equations import NormalEquations
from hosvd._linalg.products import adjoint_matmul, in_double, matmul
from hosvd._objectives.alternating import solve_factor, squared_error
from hosvd._objectives.components import Components, normalised, with_unit_columns
from hosvd._objectives.constraints import Constraints
from hosvd._objectives.prior import plain_noise
from hosvd._parafac2.slices import Slices
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array

# The pull is the penalty parameter of the augmented Lagrangian, as a fraction of the squared error's curvature in a
# profile. At 2, fits take twice the sweeps; at 0.1 they end with profiles that are a hundred times more negative.
PULL = 0.5
# Data that wants negative profiles can resist that pull for ever. So it grows by this factor in each sweep that leaves
# a profile further than VIOLATION from its constraints.
GROWTH, VIOLATION = 1.02, 1e-4
# The weight of the squared violation in the objective, which keeps a fit from stopping while that is still falling.
VIOLATION_WEIGHT = 100
LEAST_PULL = 1e-3  # on a profile whose amount is zero, as a fraction of the mean


class PARAFAC2State(NamedTuple):
    """The weights, the D_k as rows, H and C, with columns of length 1; and the B_k and their multipliers, stacked."""

    weights: Array
    amounts: Array
    mixing: Array
    loadings: Array
    profiles: Array
    multipliers: Array | None = None
    pull: float = PULL


Fit: TypeAlias = Iterate[PARAFAC2State]  # whose `residuals` are the variance of the noise


@dataclass
class PARAFAC2Objective(Objective[PARAFAC2State]):
    """The squared error. A mode that has no update among the `constraints` is held, which for mode 1 means H."""

    slices: Slices
    constraints: Constraints

    @property
    def adapts(self) -> bool:
        return self.has_multipliers or any(update.adapts for update in self.constraints.updates.values())

    @property
    def has_momentum(self) -> bool:
        return True

    @property
    def has_multipliers(self) -> bool:
        return 1 in self.constraints.nonnegative

    def rows(self, parts: PARAFAC2State) -> Array:
        """U, without the weights."""
        return np.asarray(parts.profiles * self.slices.by_row(parts.amounts))

    def row_equations(self, parts: PARAFAC2State) -> tuple[NormalEquations, NormalEquations]:
        """Those of U; and a bound on them with one Gram matrix, as if the model's values stood in the gaps."""
        operand, loadings = self.slices.operand, parts.loadings
        exact = operand.normal_equations([parts.profiles, loadings], 0)
        if not operand.has_gaps_or_weights:
            return exact, exact
        rows, gram = self.rows(parts) * parts.weights, self.slices.heaviest * (loadings.T @ loadings)
        rhs = exact.rhs + matmul(rows, gram) - np.einsum("irs,is->ir", exact.grams, rows)
        return exact, NormalEquations(gram[None], rhs)

    def sweep(self, now: Fit) -> Fit:
        operand, updates, noise = self.slices.operand, self.constraints.updates, now.residuals
        parts, added, violation = self._within_slices(now.state, noise)
        factors = [self.rows(parts), parts.loadings]
        if 2 in updates:
            source = functools.partial(operand.normal_equations, factors, 1)
            solved = solve_factor(
                operand, 1, source, updates[2], parts.loadings, parts.weights, noise, with_scales=True
            )
            weights, loadings = normalised(solved.rows, parts.loadings, normalise)
            parts, added = parts._replace(weights=weights, loadings=loadings), added + solved.cost
            assert solved.scales
            squares = squared_error(
                operand, Components(weights, [factors[0], loadings]), solved.scales.value(np.ones(1))
            )
        else:
            squares = operand.cp_distance(parts.weights, factors)
        noise = plain_noise(
            min(squares, operand.squared_norm), self.slices.unknowns(len(parts.weights)), self.slices.observed
        )
        objective = operand.relative(squares + added) * (1 + VIOLATION_WEIGHT * violation**2)
        return Iterate(parts, operand.relative(squares), objective, residuals=noise)

    def _within_slices(self, parts: PARAFAC2State, noise: float) -> tuple[PARAFAC2State, float, float]:
        """Update the P_k, H and the amounts. Also returns a penalty's cost, and the constraints' violation."""
        slices, updates = self.slices, self.constraints.updates
        weights, amounts, mixing, loadings, profiles, multipliers, strength = parts
        exact, bound = self.row_equations(parts)
        gram, sized, pull = bound.grams[0], amounts * weights, None
        if multipliers is not None:
            curvature = sized * sized * gram.diagonal()
            stiffness = strength * (curvature + LEAST_PULL * curvature.mean())
            pull = slices.by_row(stiffness) * np.maximum(profiles, multipliers)
        bases, products = polar_factors(
            in_double(bound.rhs), slices.bounds, sized, mixing, pull, thread_count()
        )
        if 1 in updates:
            equations = NormalEquations(
                (sized.T @ sized * gram)[None], np.einsum("kir,kr->ir", products, sized)
            )
            if pull is not None:
                equations += NormalEquations(np.diag(stiffness.sum(0))[None], adjoint_matmul(bases, pull))
            lengths, mixing = normalised(equations.solve(), mixing, normalise)
            weights = weights * lengths
        profiles = matmul(bases, mixing)
        if exact is bound:
            equations = amount_equations(products, mixing, gram)
        else:
            grams = slices.summed(exact.grams * profiles[:, :, None] * profiles[:, None])
            equations = NormalEquations(grams, slices.summed(exact.rhs * profiles))
        solution = updates[0].solve(equations, amounts, weights, noise)
        added = updates[0].cost(solution, equations, noise)
        weights, amounts = normalised(in_double(solution), amounts, normalise)
        violation = 0.0
        if multipliers is not None:
            step = np.minimum(profiles, multipliers)  # zero only where the conditions for a minimum hold
            violation = math.sqrt(slices.summed(step * step).max())
            growth = GROWTH if violation > VIOLATION else 1
            multipliers, strength = (multipliers - step) / growth, strength * growth
        return (
            PARAFAC2State(weights, amounts, mixing, loadings, profiles, multipliers, strength),
            added,
            violation,
        )

    def begin(self, amounts: Array, mixing: Array, loadings: Array, targets: Array, noise: float) -> Fit:
        """A start from factors of any scale, with the profiles that suit `targets`, the stack of the X_k C."""
        bases = polar_factors(targets, self.slices.bounds, amounts, mixing, None, thread_count())[0]
        weights, (amounts, mixing, loadings) = with_unit_columns([amounts, mixing, loadings], bases.dtype)
        multipliers = np.zeros_like(bases) if self.has_multipliers else None
        parts = PARAFAC2State(weights, amounts, mixing, loadings, matmul(bases, mixing), multipliers)
        return Iterate(parts, 1.0, math.inf, residuals=noise)

    def extrapolated(self, now: PARAFAC2State, before: PARAFAC2State, momentum: float) -> PARAFAC2State:
        def ahead(new: Array, old: Array) -> Array:
            return np.asarray(new + momentum * (new - old))

        updates, profiles, multipliers = self.constraints.updates, now.profiles, now.multipliers
        weights = np.maximum(ahead(now.weights, before.weights), 0)
        amounts = updates[0]._ahead(now.amounts, before.amounts, momentum)
        loadings = (
            updates[2]._ahead(now.loadings, before.loadings, momentum) if 2 in updates else now.loadings
        )
        if multipliers is not None and before.multipliers is not None:
            multipliers = np.maximum(ahead(multipliers, before.multipliers), 0)
        # Otherwise no sweep reads the profiles.
        if multipliers is not None or self.slices.operand.has_gaps_or_weights:
            profiles = ahead(profiles, before.profiles)
        return PARAFAC2State(
            weights, amounts, ahead(now.mixing, before.mixing), loadings, profiles, multipliers, now.pull
        )


def amount_equations(products: Array, mixing: Array, gram: Array) -> NormalEquations:
    """Those of the amounts of complete slices, from each P_k^T X_k C and from C^T C."""
    return NormalEquations((mixing.T @ mixing * gram)[None], np.einsum("kir,ir->kr", products, mixing))
