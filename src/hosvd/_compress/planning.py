"""Choosing each mode's basis and the core's step from samples, before the whole array is transformed.

A mode's sample is some fibres along it, taken after a cosine transform of all other modes. It thus shows what a basis
adds to the others' work. Choices are compared by bits plus squared error, at the rate at which rounding trades the two.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from hosvd._compress.budget import largest_step
from hosvd._compress.cosine import LONGEST_PANEL, cosine_basis, in_panels, panel_count
from hosvd._compress.quantising import DEAD_ZONE, WORTH_A_COLUMN, cheaper_columns, estimate_rows
from hosvd._linalg.eigen import eigenpairs
from hosvd._linalg.products import matmul, mode_product, row_gram
from hosvd._runtime.typing import Array, Shape

WHOLE, FITTED = 0, -1  # in a plan. Any other number is the block of a cosine basis.
USUAL_BLOCK, OTHER_BLOCKS = 16, (8, 32, LONGEST_PANEL)
# A whole panel as one block takes twice the time, and must save this share of the bits.
LONG_BLOCK_MARKUP = 0.005
SAMPLE_SHARE, SAMPLE_FIBRES = 24, (32, 512)  # a sample has one fibre in 24, but within these numbers
# For the shorter side of a matrix, since a rank shows only in a sample of twice as many fibres.
MATRIX_SHARE = 4
ERROR_PER_BIT = 0.13  # in squared steps. It is ln(2) / 6 for fine steps, and a little more for coarse ones.
# A sample shows fewer directions than the array has, so a fitted factor costs about this many times its estimate.
FACTOR_MARKUP = 2
# A mode has a low rank if its factor leaves less than this share of the bits. It is then fitted whatever the other
# modes gain, since a smaller core needs more bits for each entry than the shares suggest.
LOW_RANK_SHARE = 0.35
# A mode's upper half is left out if it holds less than this share of the squared error.
HIGH_FREQUENCIES = 1 / 8
NOISE_MARKUP = 2  # a quarter of a sample's directions take up more than their share of its noise
ABOVE_NOISE = 4  # the eigenvalues of noise are within this factor of their upper quartile
WEAK_COLUMN_BITS = 2  # for each entry of a factor's column that holds only noise
LARGEST_STEP = 4.0  # the array's norm is at most about 1, so this step rounds everything to 0
# Steps in units of the reach. A coarse one leaves all but the strongest terms to the residual, which suits a low rank
# with noise. The bases are chosen at a fine one, since a coarse one may round everything to 0 in the wrong basis.
FINE_STEPS = 0.8, 1.0, 1.25, 1.6, 2.0, 2.5, 3.2
ALL_STEPS = *FINE_STEPS, *(8.0 * 4**power for power in range(24))
STEP_PRECISION = 0.05  # of the squared error


class Tolerance(NamedTuple):
    """For an array whose norm is near 1: its squared error, and the error of each of its `size` real numbers."""

    squares: float
    reach: float
    size: int

    @property
    def even_reach(self) -> float:
        """The reach that meets both bounds, since errors that are spread evenly have a third of its square."""
        return min(self.reach, math.sqrt(3 * self.squares / self.size))

    def residual_bits(self, squares: float) -> float:
        """The entropy of Gaussian errors with this sum of squares, once they are rounded to within the reach."""
        deviation = math.sqrt(squares / self.size) / (2 * self.reach)
        if deviation <= 0.05:
            return 0.0
        if deviation >= 1:
            return self.size * math.log2(2 * math.pi * math.e * (deviation**2 + 1 / 12)) / 2
        tails = [math.erfc((level + 0.5) / deviation / math.sqrt(2)) for level in range(6)]
        chances = [1 - tails[0], *2 * [(tails[level] - tails[level + 1]) / 2 for level in range(5)]]
        return -self.size * sum(chance * math.log2(chance) for chance in chances if chance)

    def best_step(
        self, estimate: Callable[[float], tuple[float, float]], multiples: Sequence[float]
    ) -> tuple[float, float]:
        """The step that needs the fewest bits for the core and the residual together, and those bits.

        With a bound on each entry, the step is one of these `multiples` of the reach, or less for the other bound.
        """
        best, least = LARGEST_STEP, math.inf
        if self.reach < math.inf:
            for multiple in multiples:
                bits, squares = estimate(step := min(multiple * self.reach, LARGEST_STEP))
                if bits + (residual := self.residual_bits(squares)) < least:
                    best, least = step, bits + residual
                if residual >= least or not bits:
                    break
        if self.even_reach < self.reach:
            guess = math.sqrt(12 * self.squares / self.size)
            found = largest_step(lambda step: estimate(step)[1] / self.squares, guess, best, STEP_PRECISION)
            best = found or guess
            bits, squares = estimate(best)
            least = bits + self.residual_bits(squares)
        return best, least


class Plan(NamedTuple):
    """Each mode's kind of basis, a step, and estimated bits and squared error."""

    kinds: list[int]
    ranks: list[int]  # the most columns to fit, which leaves any noise to a residual
    seen_ranks: list[int]  # those that are worth their bits in the sample
    step: float
    bits: float
    squares: float
    is_low_rank: bool
    noise_bits: float  # those of factors that take every direction, as they must to hold noise

    def panels(self, shape: Shape) -> list[int]:
        """Only a mode with a basis of cosines is folded."""
        return [
            1 if kind in (WHOLE, FITTED) else panel_count(size)
            for size, kind in zip(shape, self.kinds, strict=True)
        ]


class _FibreSample(NamedTuple):
    """Fibres as rows, and for how many of the array's each one stands."""

    rows: Array
    weights: Array

    def in_panels(self) -> "_FibreSample":
        count = panel_count(self.rows.shape[1])
        panels = in_panels(self.rows, (1, count)).reshape(count * len(self.rows), -1)
        return _FibreSample(panels, np.repeat(self.weights, count))

    def in_cosines(self, block: int) -> "_FibreSample":
        return self._replace(rows=matmul(self.rows, cosine_basis(self.rows.shape[1], block, self.rows.dtype)))

    def estimate(self, step: float) -> Array:
        """The whole array's bits and squared error."""
        totals: Array = estimate_rows(self.rows, step) @ self.weights
        return totals


def plan(array: Array, tolerance: Tolerance) -> Plan:
    # The first cut of each sample reads the whole array, and most modes ask for the same one.
    first_cut = functools.cache(functools.partial(_some_cosines, array))
    samples = {
        mode: _fibres(array.shape, mode, first_cut) for mode, size in enumerate(array.shape) if size > 1
    }
    folded = {mode: sample.in_panels() for mode, sample in samples.items()}
    usual = {mode: sample.in_cosines(USUAL_BLOCK) for mode, sample in folded.items()}

    def estimate(step: float) -> tuple[float, float]:
        bits, squares = np.mean([sample.estimate(step) for sample in usual.values()], 0).tolist()
        return bits, squares

    step, total = tolerance.best_step(estimate, FINE_STEPS)
    bits, squares = estimate(step)
    rate = np.array([1, 1 / (ERROR_PER_BIT * step**2)])
    kinds, ranks, core_bits, offers = [WHOLE] * array.ndim, list(array.shape), bits, []
    seen_ranks = list(array.shape)
    for mode, sample in samples.items():
        size, base = array.shape[mode], usual[mode].estimate(step)
        costs = {USUAL_BLOCK: base, WHOLE: sample.estimate(step)}
        for block in OTHER_BLOCKS:
            # A mode that is too short to be cut into such blocks would get the same basis again.
            if 2 * size >= 3 * (USUAL_BLOCK if block == LONGEST_PANEL else block):
                costs[block] = folded[mode].in_cosines(block).estimate(step)
        markups = {kind: LONG_BLOCK_MARKUP * (kind == LONGEST_PANEL) for kind in costs}
        kinds[mode] = min(costs, key=lambda kind: _share(costs[kind], base, rate) + markups[kind])
        core_bits *= _share(costs[kinds[mode]], base, rate)
        core, factor, seen_ranks[mode], ranks[mode] = _fitted_costs(sample, step, HIGH_FREQUENCIES * squares)
        offers.append((_share(core, costs[kinds[mode]], rate), float(factor @ [1, 1 / ERROR_PER_BIT]), mode))
    # Each fitted factor shrinks the core, which leaves the next one less to gain.
    factor_bits = noise_bits = 0.0
    is_low_rank = math.prod(min(share, 1) for share, _, _ in offers) < LOW_RANK_SHARE
    for share, price, mode in sorted(offers, key=lambda offer: offer[0] * core_bits + offer[1]):
        is_narrow = share < LOW_RANK_SHARE and FACTOR_MARKUP * price < bits
        if is_narrow or FACTOR_MARKUP * price < (1 - share) * core_bits:
            kinds[mode], core_bits, factor_bits = FITTED, share * core_bits, factor_bits + price
            noise_bits += price * (seen_ranks[mode] == array.shape[mode])
    total += core_bits + factor_bits - bits
    return Plan(kinds, ranks, seen_ranks, step, total, squares, is_low_rank, noise_bits)


def _share(cost: Array, base: Array, rate: Array) -> float:
    """What fraction of the bits of `base` a choice needs for the same error."""
    return float(max(base[0] + (cost - base) @ rate, cost[0] / 2) / base[0]) if base[0] else 1.0


def _fibres(shape: Shape, mode: int, cut: Callable[[int, int], tuple[Array, Array]]) -> _FibreSample:
    """`cut` gives `_some_cosines` of the array."""
    others = sorted((other for other in range(len(shape)) if other != mode), key=shape.__getitem__)
    share = MATRIX_SHARE if len(shape) == 2 and mode == np.argmin(shape) else SAMPLE_SHARE
    wanted = min(max(math.prod(shape) // shape[mode] / share, SAMPLE_FIBRES[0]), SAMPLE_FIBRES[1])
    counts = {}
    for place, other in enumerate(others):  # what a short mode cannot take goes to the longer ones
        counts[other] = min(shape[other], max(2, round(wanted ** (1 / (len(others) - place)))))
        wanted /= counts[other]
    weights = np.ones([1] * len(shape))
    for other in reversed(others):
        array, own = cut(other, counts[other])
        cut = functools.partial(_some_cosines, array)
        weights = weights * own.reshape(-1, *[1] * (len(shape) - other - 1))
    rows = np.ascontiguousarray(np.moveaxis(array, mode, -1))
    return _FibreSample(rows.reshape(-1, rows.shape[-1]), np.moveaxis(weights, mode, -1).ravel())


def _some_cosines(array: Array, mode: int, count: int) -> tuple[Array, Array]:
    """About `count` slices of the transform along a mode, and for how many each one stands.

    Most bits go to the low frequencies, so those are sampled more densely.
    """
    size = array.shape[mode]
    if size == 1:
        return array, np.ones(1)
    panels = panel_count(size)
    width = -(-size // panels)
    slack = size - min(count, size)
    edges = np.arange(count + 1) + np.rint(slack * np.linspace(0, 1, count + 1) ** 2).astype(int)
    frequencies = (edges[:-1] + edges[1:] - 1) // 2 // panels
    starts = np.minimum((np.arange(count) * 0.618 % 1 * panels).astype(int) * width, size - width)
    basis, slices, weights = cosine_basis(width, USUAL_BLOCK, array.dtype), [], []
    for start in np.unique(starts).tolist():
        panel = array[(slice(None),) * mode + (slice(start, start + width),)]
        slices.append(mode_product(panel, basis[:, frequencies[starts == start]], mode))
        weights.append(np.diff(edges)[starts == start])
    return np.concatenate(slices, mode) if panels > 1 else slices[0], np.concatenate(weights)


def _directions(gram: Array, negligible: float) -> tuple[Array, Array]:
    """The eigenpairs or, in a quarter of the time, those of the low frequencies if the rest is `negligible`."""
    if negligible:
        low = cosine_basis(len(gram), LONGEST_PANEL, np.dtype(float))[:, : -(-len(gram) // 2)]
        if (tail := (np.trace(gram) - np.trace(half := low.T @ gram @ low)).real) < negligible:
            squares, vectors = eigenpairs(half)
            return np.append(squares, np.full(len(gram) // 2, tail / (len(gram) // 2))), low @ vectors
    return eigenpairs(gram)


def _fitted_costs(sample: _FibreSample, step: float, negligible: float) -> tuple[Array, Array, int, int]:
    """The bits and squared error of the core with a fitted factor, and those of the factor in its own steps.

    Then come the number of directions that are worth a column, and a bound on those that stand out from noise.
    """
    (count, size), dtype = sample.rows.shape, sample.rows.dtype
    weighted = sample.rows * np.sqrt(sample.weights).astype(sample.rows.real.dtype)[:, None]
    gram = row_gram(weighted.T if size <= count else weighted)
    squares, vectors = _directions(gram, negligible if size <= min(count, LONGEST_PANEL) else 0)
    rank = max(1, int(np.count_nonzero(squares > WORTH_A_COLUMN * size * step**2)))
    basis = vectors[:, :rank].astype(dtype)
    if size > count:
        basis = matmul(weighted.T, basis.conj())
        basis /= np.maximum(np.linalg.norm(basis, axis=0), np.finfo(dtype).tiny)
    core = matmul(sample.rows, basis.conj())
    levels = np.abs(core) / step
    strengths = sample.weights @ np.where(levels < DEAD_ZONE, 0, levels**2)
    kept = int(np.flatnonzero(strengths > WORTH_A_COLUMN * size).max(initial=0)) + 1
    is_unknown = 2 * kept > count and sample.weights.max() > 1
    kept = max(1, count // 4) if is_unknown else kept
    bits, errors = estimate_rows(np.ascontiguousarray(core[:, :kept]), step)
    # A basis suits the sample to which it is fitted better than the rest, by half a nat for each of its parameters.
    parameters = kept * (size - kept / 2)
    optimism = parameters / (2 * math.log(2)) * (bits @ (sample.weights - 1)) / max(bits.sum(), 1)
    costs = np.array([bits @ sample.weights + optimism, errors @ sample.weights])
    price = cheaper_columns(basis[:, :kept], np.sqrt(strengths[:kept]))[2]
    if not is_unknown:
        return costs + np.array([0, squares[kept:].clip(0).sum()]), price, kept, size
    # The sample shows only the first directions. What they leave is taken for noise, which no further one concentrates.
    rest, fibres = sample.rows - matmul(core[:, :kept], basis[:, :kept].T), sample.weights.sum()
    costs += _FibreSample(rest * NOISE_MARKUP, sample.weights).estimate(step) * (1 - kept / size)
    signals = int(np.count_nonzero(squares > ABOVE_NOISE * squares[kept - 1]))
    price = price + np.array([WEAK_COLUMN_BITS * size * (min(size, fibres) - kept), 0])
    return costs, price, size, max(signals, 1) if 2 * signals < kept else size
