"""Inputs, and plain NumPy versions of what the kernels compute."""

import numpy as np


def normal(rng, shape, dtype=float):
    values = rng.standard_normal(shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * rng.standard_normal(shape)
    return values.astype(dtype)


def tolerance(dtype, factor=100):
    return factor * float(np.finfo(dtype).eps)


def relative(found, expected):
    """The relative error, at any scale."""
    assert np.shape(found) == np.shape(expected)
    size = float(np.abs(expected).max()) or 1.0
    found, expected = (np.asarray(a) / np.float64(size) for a in (found, expected))
    return np.linalg.norm((found - expected).ravel()) / (np.linalg.norm(expected.ravel()) or 1.0)


def orthonormality(columns):
    return np.abs(columns.conj().T @ columns - np.eye(columns.shape[1])).max()


def unfold(x, mode):
    return np.moveaxis(x, mode, 0).reshape(x.shape[mode], -1)


def tucker_dense(core, factors):
    for factor in factors:
        core = np.tensordot(core, factor, (0, 1))
    return core


def khatri_rao(factors):
    rows = np.ones((1, factors[0].shape[1]))
    for factor in factors:
        rows = np.einsum("ir,jr->ijr", rows, factor).reshape(-1, factor.shape[1])
    return rows


def cp_dense(weights, factors):
    return (khatri_rao(factors) @ weights).reshape([len(factor) for factor in factors])


def mttkrp(x, factors, mode):
    return unfold(x, mode) @ khatri_rao([f for m, f in enumerate(factors) if m != mode]).conj()


def random_tucker(rng, shape, rank, dtype=float, noise=0.0):
    ranks = np.broadcast_to(rank, len(shape))
    factors = [np.linalg.qr(normal(rng, size, dtype))[0] for size in zip(shape, ranks, strict=True)]
    return with_noise(rng, tucker_dense(normal(rng, ranks, dtype), factors), noise)


def random_cp(rng, shape, rank, dtype=float, noise=0.0, cosine=None):
    """A tensor and its factors. With `cosine`, every two columns of a factor have that between them."""
    factors = [normal(rng, (size, rank), dtype) for size in shape]
    if cosine is not None:
        mixing = np.linalg.cholesky(np.where(np.eye(rank), 1, cosine)).T
        factors = [np.linalg.qr(factor)[0] @ mixing for factor in factors]
    return with_noise(rng, cp_dense(np.ones(rank), factors).astype(dtype), noise), factors


def with_noise(rng, x, level):
    noise = normal(rng, x.shape, x.dtype)
    return (x + noise * (level * np.linalg.norm(x) / np.linalg.norm(noise))).astype(x.dtype)


def hilbert(size, order=3):
    """A tensor whose spectra fall to rounding within about twenty values."""
    return 1 / (np.indices((size,) * order).sum(0) + 1.0)


def layouts(x):
    """The same values in C order, Fortran order, permuted, and with gaps and negative strides."""
    spread = np.zeros([2 * size for size in x.shape], x.dtype)
    gapped = spread[(slice(None, None, -2),) + (slice(None, None, 2),) * (x.ndim - 1)]
    gapped[...] = x
    return [x, np.asfortranarray(x), np.moveaxis(np.moveaxis(x, 0, -1).copy(), -1, 0), gapped]


def spectrum(x, mode):
    return np.linalg.svd(unfold(x, mode).astype(np.result_type(x, float)), compute_uv=False)


def with_spectrum(rng, size, others, values, kind=float):
    """A tensor whose first mode has these singular values."""
    u, v = (np.linalg.qr(normal(rng, (n, len(values)), kind))[0] for n in (size, np.prod(others)))
    return ((u * values) @ v.T).reshape(size, *others)
