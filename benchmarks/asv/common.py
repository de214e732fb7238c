"""Inputs, settings and hard limits that the benchmarks share."""

import tracemalloc
import warnings

import numpy as np

import hosvd

THREADS = 2

warnings.filterwarnings("ignore", ".* before it met tol=0:")  # a set number of sweeps is the point


class Benchmark:
    """About a second of samples in each of two rounds; the rounds of two commits alternate."""

    rounds = 2
    repeat = (5, 20, 1.0)
    timeout = 300


def at_most(value, limit):
    """A figure that does not depend on timing. Past its limit the benchmark fails, and so does CI."""
    if not value <= limit:
        raise AssertionError(f"{value} is over the limit of {limit}")
    return value


def error_at_most(error, limit):
    """The same for an error, with a floor: a change in rounding alone is no regression."""
    return max(at_most(float(error), limit), limit / 10)


def allocated(call):
    """The most bytes that `call` holds at once in NumPy arrays and Python objects."""
    call()  # so that the modules which it imports on first use do not count
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def unit(name):
    """Decorates a `track_` benchmark with the unit of its figure."""

    def decorate(benchmark):
        benchmark.unit = name
        return benchmark

    return decorate


def normal(shape, dtype=np.float64, seed=0):
    dtype = np.dtype(dtype)
    parts = 2 if dtype.kind == "c" else 1
    reals = np.random.default_rng(seed).standard_normal(parts * int(np.prod(shape)), np.finfo(dtype).dtype)
    return reals.view(dtype).reshape(shape)


def noisy_cp(factors, noise):
    """The tensor of these factors plus `noise` times its norm, built with no second array of its size."""
    rows = factors[1]
    for factor in factors[2:]:
        rows = (rows[:, None] * factor).reshape(-1, factor.shape[1])
    x = factors[0] @ rows.T
    scale = noise * np.linalg.norm(x) / np.sqrt(x.size * (2 if x.dtype.kind == "c" else 1))
    for seed, part in enumerate(np.array_split(x, 16), 1000):
        part += scale * normal(part.shape, x.dtype, seed)
    return x.reshape([len(factor) for factor in factors])


def low_rank(shape, rank, noise, dtype=np.float64):
    return noisy_cp([normal((size, rank), dtype, seed) for seed, size in enumerate(shape)], noise)


def leading(gram, rank):
    return np.ascontiguousarray(np.linalg.eigh(gram)[1][:, ::-1][:, :rank].conj())


def blas_core(x, ranks, sequential):
    """The quickest exact HOSVD that NumPy offers: Gram matrices by BLAS, and no copy of a C-ordered tensor."""
    factors = []
    for mode, rank in enumerate([] if sequential else ranks):
        slabs = x.reshape(np.prod(x.shape[:mode], dtype=int), x.shape[mode], -1)
        slabs = slabs.transpose(2, 1, 0) if mode == x.ndim - 1 else slabs
        factors.append(leading(sum(slab @ slab.T.conj() for slab in slabs), rank))
    # Each product moves its mode to the end, which brings the next one to the front.
    for mode, size in enumerate(x.shape):
        rows = x.reshape(size, -1)
        x = rows.T @ (leading(rows @ rows.T.conj(), ranks[mode]) if sequential else factors[mode])
    return x


def cp_model(shape, rank):
    return hosvd.CP(np.ones(rank), [normal((size, rank), seed=seed) for seed, size in enumerate(shape)])


def tucker_model(shape, rank):
    return hosvd.Tucker(normal((rank,) * len(shape)), cp_model(shape, rank).factors)
