"""Tucker models of data with gaps or weights: alternating least squares over the rows of each factor and the core.

Shrinkage is variational Bayes, as for CP models: each mode's rows share a Gaussian prior, and the core's entries have
one whose variance is a product of a number for each slice. All of them are learnt, with the noise. A row's equations
need the variances of the other modes' rows that it meets. Those would cost as much as the whole core for each entry,
so each mode's average variance stands in for them.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hosvd._core.columns import split_phases
from hosvd._fit.objective import Iterate, Objective
from hosvd._linalg.products import in_double, matmul, mode_product, row_gram, unfold
from hosvd._objectives.prior import (
    LEAST_VARIANCE,
    RowPrior,
    learnt_noise,
    learnt_rows,
    plain_noise,
    variational_objective,
)
from hosvd._objectives.slice_noise import SliceNoise
from hosvd._operands.dense.operand import DenseOperand
from hosvd._operands.low_rank import TuckerValues
from hosvd._operands.observed.base import WeightedOperand
from hosvd._runtime.typing import Array, Bases
from hosvd._tucker.iteration import Fit
from hosvd._tucker.projections import Projection


class TuckerPosterior(NamedTuple):
    """What a fit has learnt besides its core and its bases, whose columns are orthonormal in expectation.

    `uncertainties[n]` has a number for each column of mode n: the fraction of its expected squared length that is
    posterior variance, with each row counted as often as it was observed. The prior variance of the core's entries
    is the outer product of the vectors `slice_scales`.
    """

    noise: float
    priors: dict[int, RowPrior]
    uncertainties: list[Array]
    slice_scales: list[Array]
    levels: Sequence[Array | None] = ()  # of the slices' noise, once the fit is finished


def _outer(vectors: list[Array]) -> Array:
    product: Array = functools.reduce(np.multiply.outer, vectors)
    return product


@dataclass
class Completion(Objective[Projection]):
    """`slice_noise` says how the user's data was rescaled to give the operand."""

    operand: WeightedOperand
    shrinks: bool
    slice_noise: SliceNoise | None = None
    least_noise: float = LEAST_VARIANCE

    @property
    def adapts(self) -> bool:
        return self.shrinks

    @property
    def has_momentum(self) -> bool:
        return True

    @property
    def density(self) -> float:
        return self.operand.observed / math.prod(self.operand.shape)

    def begin(self, start: Projection) -> Fit:
        """A start that is no model of the data gives only its bases."""
        operand, (core, bases, _) = self.operand, start
        if not (error := operand.relative(operand.tucker_distance(core, bases))) < 1:
            core, distance = self._core(0 * core, bases, 0.0)
            error = operand.relative(distance)
        now = Iterate(Projection(core, bases, []), error, math.inf)
        return self._with_posterior(now) if self.shrinks else now

    def reported_error(self, now: Fit) -> float:
        return error_as_given(now, self.slice_noise)

    def finished(self, best: Fit) -> Fit:
        return orthonormalised(as_given(best, self.operand, self.slice_noise))

    def _with_posterior(self, now: Fit) -> Fit:
        """A least-squares fit as the start of one with shrinkage."""
        operand, (core, bases, _) = self.operand, now.state
        given = ((mode, basis) for mode, basis in enumerate(bases) if basis is not None)
        priors = {
            m: RowPrior.of_known(basis, operand.all_slice_weights[m], operand.epsilon) for m, basis in given
        }
        noise = plain_noise(now.error**2 * operand.squared_norm, _unknowns(core, bases), operand.observed)
        ones = [np.ones(width) for width in core.shape]
        scales = _slice_scales(np.abs(core) ** 2 + noise / self.density, ones)
        learnt = TuckerPosterior(noise, priors, [0 * each for each in ones], scales)
        return Iterate(now.state, now.error, math.inf, learnt)

    def sweep(self, now: Fit) -> Fit:
        """Without a posterior this is least squares."""
        operand, core, bases = self.operand, now.state.core, list(now.state.bases)
        learnt: TuckerPosterior | None = now.learnt
        divergence = 0.0
        if learnt:
            noise = max(learnt.noise, self.least_noise)
            learnt = learnt._replace(
                noise=noise, priors=dict(learnt.priors), uncertainties=list(learnt.uncertainties)
            )
        for mode in [mode for mode, basis in enumerate(bases) if basis is not None]:
            bases[mode] = None
            rows, variances, charge = self._rows(core, bases, mode, learnt)
            # The rows become orthonormal, and are turned to the core's singular vectors, in which its entries and
            # the columns are nearly independent. The core takes up the inverse.
            basis, triangle = np.linalg.qr(np.vstack([rows, np.diag(np.sqrt(variances.sum(0)))]))
            core = mode_product(core, triangle.T.astype(core.dtype), mode)
            turn = np.linalg.eigh(row_gram(unfold(core, mode))).eigenvectors[:, ::-1]
            core = mode_product(core, turn.conj().astype(core.dtype), mode)
            if learnt:
                weights = operand.all_slice_weights[mode]
                change = np.linalg.solve(triangle, turn)
                found = learnt_rows(rows, variances, weights)
                divergence += found.divergence
                learnt.priors[mode] = found.prior.transformed(found.lengths[:, None] * change)
                mean_variance = weights @ variances * (len(rows) / operand.observed)
                own = np.minimum(mean_variance @ np.abs(change) ** 2, 1)
                if operand.has_weights:
                    # Weights often fall where the model peaks. An average would then charge too much, and flatten it.
                    average = self.density * float(own @ row_gram(unfold(core, mode)).diagonal().real)
                    own *= charge / max(charge, average, LEAST_VARIANCE)
                learnt.uncertainties[mode] = own
                rows = found.rows * found.lengths
            turned = rows @ change if learnt else basis[: len(rows)] @ turn
            bases[mode] = turned.astype(operand.dtype, order="C")
        if not learnt:
            core, distance = self._core(core, bases, 0.0)
            error = operand.relative(distance)
            return Iterate(Projection(core, bases, []), error, error)

        uncertainty = 1 - _outer([1 - each for each in learnt.uncertainties])
        prior_variance = _outer(learnt.slice_scales) + LEAST_VARIANCE
        core, distance = self._core(core, bases, self.density * uncertainty + learnt.noise / prior_variance)
        variance = self._core_variance(learnt)
        squares = np.abs(in_double(core)) ** 2
        scales = _slice_scales(squares + variance, learnt.slice_scales)
        divergence += float(np.log((_outer(scales) + LEAST_VARIANCE) / variance).sum()) / 2
        added = self.density * float((squares * uncertainty + variance).sum())
        noise = learnt_noise(distance, added, learnt.noise, operand.observed)
        objective = variational_objective(operand, distance + added, divergence)
        learnt = learnt._replace(noise=noise, slice_scales=scales)
        return Iterate(Projection(core, bases, []), operand.relative(distance), objective, learnt)

    def _core_variance(self, learnt: TuckerPosterior) -> Array:
        """The posterior variance of the core's entries."""
        return 1 / (self.density / learnt.noise + 1 / (_outer(learnt.slice_scales) + LEAST_VARIANCE))

    def _rows(
        self, core: Array, bases: Bases, mode: int, learnt: TuckerPosterior | None
    ) -> tuple[Array, Array, float]:
        """A mode's best rows for the rest of the model, their variances and, with weights, what those cost."""
        operand, flat = self.operand, in_double(unfold(core, mode))
        weights = operand.all_slice_weights[mode]
        if learnt:
            prior = learnt.priors[mode].equations(learnt.noise, int(np.count_nonzero(weights)))
            uncertainty = 1 - _outer(
                [1 - each * (other != mode) for other, each in enumerate(learnt.uncertainties)]
            )
            spread = matmul(flat * unfold(uncertainty, mode), flat.T.conj())
            spread += np.diag(unfold(self._core_variance(learnt), mode).sum(1))
            spread *= len(weights) / math.prod(operand.shape)
        solutions, variances, charge = [], [], 0.0
        for rows in operand.row_blocks(mode, len(flat)):
            equations = data = operand.tucker_equations(core, bases, mode, rows)
            if learnt:
                equations = data + prior
                equations.grams += weights[rows, None, None] * spread
            solutions.append(equations.solve())
            variances.append(
                learnt.noise / equations.curvature() if learnt else np.zeros(equations.rhs.shape)
            )
            if operand.has_weights:
                charge += float(np.sum(variances[-1] * data.curvature()))
        return np.concatenate(solutions), np.concatenate(variances), charge

    def _core(self, core: Array, bases: Bases, ridges: Array | float) -> tuple[Array, float]:
        """A better core under a ridge for each entry, and its squared error.

        The step that would be right for evenly spread gaps gives a direction, along which the best step is taken.
        """
        operand = self.operand

        def slope_at(point: Array) -> Array:
            model = TuckerValues(point.astype(operand.dtype), bases)
            return in_double(operand.projected_residual(model, bases))

        best, slope, at_zero = in_double(core), slope_at(core), in_double(operand.residual().project(bases))
        step = (slope - ridges * best) / (self.density + ridges)
        if norm := np.linalg.norm(step):
            # The slope is linear in the core. A step of length 1 keeps the digits of this difference.
            step = step / norm
            image = at_zero - slope_at(step)
            curvature = float(np.vdot(step, image + ridges * step).real)
            if curvature > operand.epsilon * self.density:
                length = float(np.vdot(step, slope - ridges * best).real) / curvature
                best, slope = best + length * step, slope - length * image
        core = best.astype(operand.dtype)
        # The squared error is a parabola in the core, so its slopes at zero and here give it, but for rounding.
        distance = operand.squared_norm - float(np.vdot(best, at_zero + slope).real)
        is_precise = distance > 1e9 * operand.epsilon * operand.squared_norm
        return core, distance if is_precise else operand.tucker_distance(core, bases)

    def extrapolated(self, now: Projection, before: Projection, momentum: float) -> Projection:
        return extrapolated(now, before, momentum)


def extrapolated(now: Projection, before: Projection, momentum: float) -> Projection:
    """now + momentum (now - before), after turning the earlier bases to match the present ones."""
    core, bases = before.core, list(now.bases)
    for mode, (new, old) in enumerate(zip(now.bases, before.bases, strict=True)):
        if new is not None and old is not None:
            left, _, right = np.linalg.svd(old.T.conj() @ new)
            turn = left @ right
            core, bases[mode] = mode_product(core, turn.conj(), mode), new + momentum * (new - old @ turn)
    return Projection(now.core + momentum * (now.core - core), bases, [])


def error_as_given(fit: Iterate[Any], noise: SliceNoise | None) -> float:
    """The error from the user's data, of a fit to the data that `noise` has rescaled."""
    if not noise:
        return fit.error
    core, bases = fit.state.core.astype(noise.operand.dtype, copy=False), noise.restored(fit.state.bases)
    return noise.operand.relative(noise.operand.tucker_distance(core, bases))


def as_given(fit: Iterate[Any], operand: WeightedOperand, noise: SliceNoise | None) -> Iterate[Any]:
    """A finished fit of the `operand`, as one of the user's data.

    A mode left whole has no rows to shrink, so its unobserved slices get the mean of the core's others.
    """
    if not fit.learnt:
        return fit
    core = fit.state.core.copy()
    for mode, basis in enumerate(fit.state.bases):
        if basis is None:
            slices, seen = np.moveaxis(core, mode, 0), operand.all_slice_weights[mode] > 0
            slices[~seen] = slices[seen].mean(0)
    fit = fit._replace(state=fit.state._replace(core=core))
    if not noise:
        return fit
    return Iterate(
        fit.state._replace(bases=noise.restored(fit.state.bases)),
        error_as_given(fit, noise),
        fit.objective * noise.objective_ratio(operand),
        fit.learnt._replace(levels=noise.levels),
    )


def orthonormalised(fit: Fit) -> Fit:
    """The same model as an HOSVD: orthonormal bases with fixed signs, an ordered core, and its singular values."""
    core, bases, learnt = fit.state.core, list(fit.state.bases), fit.learnt
    priors, spectra = {}, []
    triangles = {mode: np.linalg.qr(basis) for mode, basis in enumerate(bases) if basis is not None}
    for mode, (_, triangle) in triangles.items():
        core = mode_product(core, triangle.T, mode)
    for mode, old in enumerate(bases):
        turn, values = DenseOperand(core).subspace(mode, 0 if old is None else core.shape[mode])
        spectra.append(values)
        if old is not None:
            bases[mode], phases = split_phases(triangles[mode].Q @ turn)
            core = mode_product(core, turn.conj() * phases, mode)
            if learnt:  # A direction that explains nothing has left the bases, and gets a vague prior.
                change = np.linalg.pinv(np.asarray(bases[mode]).T.conj() @ in_double(old), rtol=1e-6)
                mean, covariance = learnt.priors[mode].transformed(change)
                priors[mode] = RowPrior(mean, covariance + np.eye(len(mean)) * (1e-6 / len(old)))
    learnt = learnt and learnt._replace(priors=priors)
    return Iterate(Projection(core, bases, spectra), fit.error, fit.objective, learnt)


def _unknowns(core: Array, bases: Bases) -> int:
    return core.size + sum(basis.size for basis in bases if basis is not None)


def _slice_scales(moments: Array, scales: list[Array]) -> list[Array]:
    """Vectors whose outer product is a more likely variance for entries with these second `moments`."""
    scales = list(scales)
    for mode in range(moments.ndim):
        ratios = (moments + LEAST_VARIANCE) / (_outer(scales) + LEAST_VARIANCE)
        scales[mode] = scales[mode] * unfold(ratios, mode).mean(1)
    return scales
