"""The Gaussian prior that the rows of one mode share, learnt from those rows (empirical Bayes)."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hosvd._core import prior as kernel
from hosvd._linalg.equations import NormalEquations
from hosvd._linalg.products import in_double
from hosvd._operands.base import Operand
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array

# A floor for variances, relative to the data's squared norm. It keeps the equations defined when a fit is exact, and
# in directions that explain nothing.
LEAST_VARIANCE = 1e-60
# The noise is estimated from the degrees of freedom that the fit leaves. So that some are left, the fit is taken to
# use at most this many for each observation.
MOST_FITTED = 0.9


class RowPrior(NamedTuple):
    """Rows a have the `mean` m, of shape (rank,), and the `covariance` E[(a - m)^H (a - m)], of shape (rank, rank)."""

    mean: Array
    covariance: Array

    @classmethod
    def of_known(cls, rows: Array, totals: Array, epsilon: float) -> "RowPrior":
        """The prior of rows from columns of length 1 that are known but for a rounding of `epsilon`.

        Only those count whose slices' `totals` are positive.
        """
        found = learnt_rows(rows, np.full(rows.shape, epsilon / np.count_nonzero(totals)), totals)
        return found.prior.transformed(np.diag(found.lengths))

    def transformed(self, matrix: Array) -> "RowPrior":
        """The prior of the rows times `matrix`."""
        return RowPrior(self.mean @ matrix, matrix.T.conj() @ self.covariance @ matrix)

    def equations(self, noise: float, count: int = 0) -> NormalEquations:
        """What the prior adds to a row's normal equations, if the noise has this variance.

        When updating the very rows from which the prior was learnt, give their `count`. The spread of the
        pseudo-rows depends on those rows, and the derivative of that dependence draws them a little more to the mean.
        """
        dtype = np.promote_types(np.promote_types(self.mean.dtype, self.covariance.dtype), float)
        mean, covariance = (np.ascontiguousarray(each, dtype) for each in self)
        return NormalEquations(*kernel.equations(mean, covariance, noise, count))


class LearntRows(NamedTuple):
    """Posterior means and variances in columns of expected length 1, and the `lengths` that those had.

    `divergence` is Kullback and Leibler's, of the rows' posterior from their `prior`, in nats.
    """

    rows: Array
    variances: Array
    lengths: Array
    prior: RowPrior
    divergence: float


def learnt_rows(rows: Array, variances: Array, totals: Array, *, fills_unseen: bool = True) -> LearntRows:
    """A mode's new rows with their most likely prior.

    A row whose slice has `totals` of 0 was never observed. It tells nothing of the prior, and with `fills_unseen`
    becomes its mean.
    """
    rows = np.array(rows, np.promote_types(rows.dtype, float), order="C")
    variances = np.array(variances, order="C")
    lengths, *prior, divergence = kernel.learn(
        rows, variances, in_double(totals), fills_unseen, thread_count()
    )
    return LearntRows(rows, variances, lengths, RowPrior(*prior), divergence)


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
