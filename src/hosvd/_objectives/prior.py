"""The Gaussian prior that the rows of one mode share, learnt from those rows (empirical Bayes)."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hosvd._core import prior as kernel
from hosvd._linalg.equations import NormalEquations
from hosvd._linalg.products import in_double
from hosvd._operands.base import Operand
from hosvd._runtime.typing import Array

# A floor for variances, relative to the data's squared norm. It keeps the equations defined when a fit is exact, and
# in directions that explain nothing.
LEAST_VARIANCE = 1e-60
# The noise is estimated from the degrees of freedom that the fit leaves. So that some are left, the fit is taken to
# use at most this many for each observation.
MOST_FITTED = 0.9


def pseudo_rows(count: int, rank: int) -> float:
    """The covariance of `count` rows is estimated as if there were this many more, whose entries are uncorrelated.

    It has about rank² entries to learn. With few rows for each, it would fit their chance correlations, and
    components that only fit noise would seem to cost little. A quarter did best on planted models of too high a rank.
    """
    return 1 + rank**2 / (4 * count)


class RowPrior(NamedTuple):
    """Rows a have the `mean` m, of shape (rank,), and the `covariance` E[(a - m)^H (a - m)], of shape (rank, rank)."""

    mean: Array
    covariance: Array

    @classmethod
    def learnt(cls, rows: Array, variances: Array) -> "RowPrior":
        """The most likely prior for rows with these posterior means and variances."""
        return cls(*kernel.learnt(in_double(rows), in_double(variances), pseudo_rows(*rows.shape)))

    @classmethod
    def of_known(cls, rows: Array, epsilon: float) -> "RowPrior":
        """The prior of rows from columns of length 1 that are known but for a rounding of `epsilon`."""
        return cls.learnt(rows, np.full(rows.shape, epsilon / len(rows)))

    def transformed(self, matrix: Array) -> "RowPrior":
        """The prior of the rows times `matrix`."""
        return RowPrior(self.mean @ matrix, matrix.T.conj() @ self.covariance @ matrix)

    def equations(self, noise: float, count: int | None = None) -> NormalEquations:
        """What the prior adds to a row's normal equations, if the noise has this variance.

        When updating the very rows from which the prior was learnt, give their `count`. The spread of the
        pseudo-rows depends on those rows, and the derivative of that dependence draws them a little more to the mean.
        """
        dtype, share = (
            np.result_type(*self, float),
            pseudo_rows(count, len(self.mean)) / count if count else 0,
        )
        mean, covariance = (np.ascontiguousarray(each, dtype) for each in self)
        return NormalEquations(*kernel.equations(mean, covariance, noise, share))

    def divergence(self, variances: Array) -> float:
        """The Kullback-Leibler divergence of the rows' posterior from this prior, in nats.

        The prior must have been learnt from those rows, for then only their posterior `variances` are needed.
        """
        pseudo = pseudo_rows(*variances.shape)
        whole, diagonal = kernel.log_determinants(in_double(self.covariance))
        return ((len(variances) + pseudo) * whole - pseudo * diagonal - float(np.log(variances).sum())) / 2


class Posterior(NamedTuple):
    """What a CP fit has learnt besides its factors, on their scale.

    `noise` is the variance of the noise in an entry of weight 1. `priors` has an entry for each free mode, and
    `variances` for every mode.
    """

    noise: float
    priors: dict[int, RowPrior]
    variances: list[Array]
    levels: Sequence[Array | None] = ()  # of the slices' noise, once the fit is finished


def plain_noise(squared_error: float, unknowns: int, observed: int) -> float:
    """The variance of the noise after least squares, which is taken to use at most half of the degrees of freedom."""
    return squared_error / max(observed - unknowns, observed / 2)


def learnt_noise(squared_error: float, uncertainty: float, assumed: float, observed: int) -> float:
    """The variance of the noise after a sweep with shrinkage, which itself `assumed` some variance.

    `uncertainty` is what the posterior variances add to the expected squared error. An unknown that the data determines
    adds `assumed` to it, and one that the prior determines adds nothing, so their ratio counts the degrees of freedom
    that the fit has used.
    """
    fitted = min(uncertainty / (assumed * observed), MOST_FITTED)
    return max(squared_error / (observed * (1 - fitted)), LEAST_VARIANCE)


def variational_objective(operand: Operand, expected_squares: float, divergence: float) -> float:
    """exp(F / N), for the negative evidence lower bound F of N observations. Without a prior, it is the relative error.

    It follows from the expected squared error and the posterior's divergence from the prior, and cannot overflow.
    """
    return operand.relative(expected_squares) * math.exp(min(divergence / operand.observed, 500))


def product_variance(
    factors: Sequence[Array], variances: Sequence[Array], totals: Sequence[Array], but: int | None = None
) -> Array:
    """Each component's mean variance in a product of rows, which are drawn in proportion to the slices' `totals`."""
    moments = np.zeros((2, factors[0].shape[1]))
    moments[0] = 1
    for mode, factor in enumerate(factors):
        if mode != but:
            kernel.multiply_in(
                moments, in_double(factor), in_double(variances[mode]), in_double(totals[mode])
            )
    return np.asarray(moments[1])
