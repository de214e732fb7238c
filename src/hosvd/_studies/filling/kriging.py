"""Kriging: the best linear guess at the gaps, if the correlation of two entries is a product of one for each mode."""

from collections.abc import Callable, Iterable
from typing import TypeAlias

import numpy as np
import scipy
from scipy.linalg import toeplitz

from hosvd._linalg.products import matmul, mode_product, unfold
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array

Kernel: TypeAlias = Callable[[Array], Array]  # multiplies a tensor by one mode's matrix of correlations

# In a longer mode, correlation depends only on the distance, so that the cost stays in proportion to the entries.
LONGEST_MATRIX = 512
FARTHEST = 256  # the distance at which it has then faded to nothing
STEPS = 40  # of conjugate gradients


class Correlations:
    """Those between the indices of one mode, in values that have mean 0 and are 0 in the gaps."""

    def __init__(self, values: Array, seen: Array, mode: int) -> None:
        self.mode, self.size = mode, values.shape[mode]
        rows, present = unfold(values, mode), unfold(seen, mode).astype(values.dtype)
        self.by_distance = _by_distance(rows, present)
        self.matrix = _by_pair(rows, present, self.by_distance) if self.size <= LONGEST_MATRIX else None

    def kernel(self, signal: float) -> Kernel:
        """For the values without their noise, if those have this share of the variance.

        Correlations that come from different entries need not agree, so negative variances are cut off.
        """
        if self.matrix is not None:
            variances, directions = np.linalg.eigh(np.clip(self.matrix / signal, -1, 1))
            matrix = ((directions * np.maximum(variances, 0)) @ directions.T).astype(np.float32)
            return lambda tensor: mode_product(tensor, matrix, self.mode)
        return _by_distance_alone(np.clip(self.by_distance / signal, -1, 1), self.mode)


def _by_distance_alone(lags: Array, mode: int) -> Kernel:
    """A convolution with these correlations, of which there is one for each index."""
    size, lags = len(lags), lags[:FARTHEST]
    length = scipy.fft.next_fast_len(size + len(lags), real=True)
    faded = lags * np.cos(np.pi / 2 * np.arange(len(lags)) / FARTHEST) ** 2
    spectrum = np.maximum(2 * scipy.fft.rfft(faded, length).real - faded[0], 0).astype(np.float32)

    def convolved(tensor: Array) -> Array:
        waves = scipy.fft.rfft(np.moveaxis(tensor, mode, -1), length, workers=thread_count()) * spectrum
        sums: Array = scipy.fft.irfft(waves, length, workers=thread_count())
        return np.moveaxis(sums[..., :size], -1, mode)

    return convolved


def _lagged_sums(rows: Array) -> Array:
    """For each distance, the sum of the products of all rows that are so far apart."""
    length = scipy.fft.next_fast_len(2 * len(rows), real=True)
    powers = np.sum(np.abs(scipy.fft.rfft(rows, length, 0, workers=thread_count())) ** 2, 1, float)
    sums: Array = scipy.fft.irfft(powers, length)[: len(rows)]
    return sums


def _by_distance(rows: Array, present: Array) -> Array:
    """The correlation of two rows, by how far apart they are. One that few pairs bear out is drawn towards 0."""
    sums, pairs = _lagged_sums(rows), _lagged_sums(present)
    correlations: Array = sums / (pairs + 20) / (sums[0] / pairs[0] or 1)
    correlations[0] = 1
    return correlations


def _by_pair(rows: Array, present: Array, by_distance: Array) -> Array:
    """The correlation of each pair of rows, drawn towards that of their distance by as much as chance explains."""
    pairs, squares = matmul(present, present.T), matmul(rows**2, present.T).astype(float)
    own, usual = matmul(rows, rows.T) / np.sqrt(np.maximum(squares * squares.T, 1e-30)), toeplitz(by_distance)
    np.fill_diagonal(pairs, 0)
    # The variance of a correlation, times its number of pairs.
    chance = (1 - np.minimum(usual**2, 1)) ** 2 + 1e-12
    real = max(np.sum(pairs * (own - usual) ** 2 - chance, where=pairs > 0) / max(pairs.sum(), 1), 0)
    correlations: Array = usual + (own - usual) * real * pairs / (real * pairs + chance)
    return correlations


def kriged(values: Array, seen: Array, kernels: Iterable[Kernel], noise: float) -> Array:
    """K (K + noise I)⁻¹ values, where the inverse is over the `seen` entries, by conjugate gradients."""
    kernels = list(kernels)

    def covariance(weights: Array) -> Array:
        tensor = weights.reshape(values.shape)
        for kernel in kernels:
            tensor = kernel(tensor)
        return tensor

    def of_seen(weights: Array) -> Array:
        product: Array = (
            np.multiply(covariance(weights), seen, order="C").ravel() + np.float32(noise) * weights
        )
        return product

    system = scipy.sparse.linalg.LinearOperator((values.size,) * 2, of_seen, dtype=np.float32)
    return covariance(scipy.sparse.linalg.cg(system, values.ravel(), rtol=1e-2, maxiter=STEPS)[0])
