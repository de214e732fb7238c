"""Whole default fits with gaps and of counts, with results checked: gaps.py [masks] [tall] [completion] [poisson]."""

import sys
import time
from functools import partial

import numpy as np
from asv.common import allocated, normal
from scipy.sparse import coo_array
from sparse import LASTFM, as_sptensor, lastfm
from timing import compare, duration, header, row, seconds

import hosvd

SHAPE, RANK, NOISE, HELD_OUT = (4000, 2000, 50), 10, 0.1, 100_000


def ratings(count):
    """Noisy entries of a model that is not centred: `count` to fit, and the coordinates and values of others."""
    rng = np.random.default_rng(0)
    coords = np.array([rng.integers(size, size=count + HELD_OUT, dtype=np.int32) for size in SHAPE])
    values = hosvd.CP(np.ones(RANK), [0.5 + normal((n, RANK), seed=n) for n in SHAPE]).to_dense(tuple(coords))
    values = values / values.std() + NOISE * rng.standard_normal(len(values))
    return (
        coo_array((values[:count], tuple(coords[:, :count])), SHAPE),
        tuple(coords[:, count:]),
        values[count:],
    )


def complete(x):
    return hosvd.CPD(RANK).fit(hosvd.Observed(x))


def completion():
    header("Observed entries", "Time", "Peak memory beyond the input", "Held-out RMSE")
    for count in 400_000, 4_000_000, 40_000_000:
        x, coords, values = ratings(count)
        rmse = np.sqrt(np.mean((complete(x).to_dense(coords) - values) ** 2))
        assert rmse < 1.15 * NOISE
        fit = partial(complete, x)
        row(f"{count:,}", duration(seconds(fit, 2)), f"{allocated(fit) / 1e6:.0f} MB", f"{rmse:.4f}")


def masks():
    """A few gaps against none, and many against TensorLy. Errors are taken in the gaps."""
    import tensorly
    from tensorly.decomposition import parafac, tucker

    x = np.ascontiguousarray(tensorly.datasets.load_indian_pines().tensor, float)
    chances = np.random.default_rng(0).random(x.shape)
    few, many = chances > 0.001, chances > 0.3

    def error(values, seen):
        return np.linalg.norm((values - x)[~seen])

    header("Work", "hosvd", "Peer", "Ratio")
    for solver, method, rebuild in [
        (hosvd.CPD(10), parafac, tensorly.cp_to_tensor),
        (hosvd.HOOI((20, 20, 5)), tucker, tensorly.tucker_to_tensor),
    ]:
        name, whole, ours = type(solver).__name__, partial(solver.fit, x), partial(solver.fit, x, few)
        assert error(ours().to_dense(), few) < 1.1 * error(whole().to_dense(), few)
        compare(
            f"{name} of Indian Pines, 0.1% missing", seconds(ours, 2), {"Ours with none": seconds(whole, 2)}
        )
        began = time.perf_counter()
        theirs = method(x * many, solver.rank, mask=many, random_state=0)
        peer, ours = time.perf_counter() - began, partial(solver.fit, x, many)
        assert error(ours().to_dense(), many) < 1.1 * error(rebuild(theirs), many)
        compare(f"{name} of Indian Pines, 30% missing", seconds(ours, 2), {"TensorLy": peer})


def tall():
    """Many samples of a few variables, with a fifth missing. The peer gets them in one unit, and we in their own."""
    import tensorly
    from tensorly.decomposition import parafac

    header("Work", "hosvd", "Peer", "Ratio")
    for shape in (100_000, 30), (100_000, 6, 5):
        rng = np.random.default_rng(0)
        clean = hosvd.CP(np.ones(3), [normal((size, 3), seed=size) for size in shape]).to_dense()
        x, seen = clean + NOISE * rng.standard_normal(shape), rng.random(shape) < 0.8
        units = 10 ** rng.uniform(-2, 2, shape[-1])
        began = time.perf_counter()
        theirs = parafac(x * seen, 3, mask=seen, init="random", random_state=0)
        peer, ours = time.perf_counter() - began, partial(hosvd.CPD(3).fit, x * units, seen)
        found = ours().to_dense() / units, tensorly.cp_to_tensor(theirs)
        errors = [np.linalg.norm((values - clean)[~seen]) for values in found]
        assert errors[0] < 1.1 * errors[1]
        compare(f"CP of {' × '.join(map(str, shape))}", seconds(ours, 2), {"TensorLy": peer})


def log_likelihood(model, x):
    weights, factors = model
    total = weights @ np.prod([factor.sum(0) for factor in factors], 0)
    return x.data @ np.log(model.to_dense(x.coords)) - total


def poisson():
    import pyttb

    x = lastfm(LASTFM)
    rng = np.random.default_rng(0)
    theirs, start = as_sptensor(x), pyttb.ktensor([rng.random((size, 16)) for size in x.shape])
    began = time.perf_counter()
    found = pyttb.cp_apr(theirs, 16, init=start, maxiters=20, printitn=0)[0]
    peer = time.perf_counter() - began
    ours = partial(hosvd.CPD(16, loss="poisson").fit, x)
    likelihoods = log_likelihood(ours(), x), log_likelihood(hosvd.CP(found.weights, found.factor_matrices), x)
    assert likelihoods[0] >= likelihoods[1]
    header("Work", "hosvd", "Peer", "Ratio")
    compare("Poisson on Last.fm, rank 16", seconds(ours, 3), {"20 outer iterations of pyttb": peer})
    print("\nThe log-likelihoods are {:,.0f} and {:,.0f}.".format(*likelihoods))


if __name__ == "__main__":
    groups = {"masks": masks, "tall": tall, "completion": completion, "poisson": poisson}
    for group in sys.argv[1:] or groups:
        groups[group]()
