"""Dense speed against the fastest peer, and memory, with results checked: dense.py [GROUP ...]."""

import subprocess
import sys
import timeit
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pyttb
import scipy.linalg
import scipy.sparse.linalg
import tensorly
from asv.common import blas_core, low_rank, noisy_cp, normal
from tensorly.decomposition import non_negative_parafac_hals, parafac, tucker
from timing import compare, duration, header, row, seconds, seconds_per_sweep

import hosvd

AMINO = Path(__file__).resolve().parents[2] / "shared/data/amino/amino.npy"
COLUMNS = "Work", "hosvd", "Fastest peer", "Ratio"


def error(model, x):
    return np.linalg.norm(model - x) / np.linalg.norm(x)


def unfold(x, mode):
    return np.moveaxis(x, mode, 0).reshape(x.shape[mode], -1)


def decaying(size, rank=100):
    """A cube of this multilinear rank, whose singular values fall like 1 / k and so have no gap."""
    factors = [np.linalg.qr(normal((size, rank), seed=seed)).Q / np.arange(1, rank + 1) for seed in range(3)]
    return np.ascontiguousarray(tensorly.tucker_to_tensor((normal((rank,) * 3, seed=3), factors)))


def against_blas(name, x, ranks, sequential, kind):
    exact, x = x, np.ascontiguousarray(x, kind)
    ours, route = (
        partial(hosvd.HOSVD(ranks, sequential=sequential).fit, x),
        partial(blas_core, x, ranks, sequential),
    )
    kept = np.linalg.norm(blas_core(exact, ranks, sequential)) / np.linalg.norm(exact)
    assert error(ours().to_dense(), exact) < 1.001 * np.sqrt(1 - kept**2)
    peers = {"the BLAS route": seconds(route, 3)}
    if kind == "float64":
        tensor = pyttb.tensor(x)
        peers["pyttb"] = seconds(
            lambda: pyttb.hosvd(tensor, 1e-4, 0, ranks=list(ranks), sequential=sequential), 1
        )
    compare(f"{'Sequential' if sequential else 'Classical'} {name}, {kind}", seconds(ours), peers)


def svd():
    header(*COLUMNS)
    for size, kind in (
        (512, "float64"),
        (1024, "float64"),
        (1024, "float32"),
        (512, "complex128"),
        (512, "complex64"),
    ):
        a = normal((size, size), kind)
        u, s, vh = hosvd.svd(a)
        limit = 200 * np.finfo(kind).eps
        assert max(error(u * s @ vh, a), np.abs(u.conj().T @ u - np.eye(size)).max()) < limit
        ours = seconds(partial(hosvd.svd, a))
        compare(f"SVD {size}², {kind}", ours, {"`gesdd`": seconds(partial(scipy.linalg.svd, a))})
        if kind == "float64":
            jacobi = seconds(partial(scipy.linalg.lapack.dgejsv, a), 2)
            compare(f"SVD {size}², against LAPACK's Jacobi", ours, {"`gejsv`": jacobi})
    a = normal((1024, 1024)) * np.random.default_rng(0).permutation(np.logspace(0, -20, 1024))
    peer = partial(scipy.linalg.lapack.dgejsv, a, joba=0)
    np.testing.assert_allclose(hosvd.svd(a)[1], peer()[0], rtol=1e-10)
    compare(
        "SVD 1024², graded over 20 decades", seconds(partial(hosvd.svd, a)), {"`gejsv`": seconds(peer, 2)}
    )


def hosvd_():
    header(*COLUMNS)
    cube = low_rank((300,) * 3, 20, 0.01)
    pines = np.ascontiguousarray(tensorly.datasets.load_indian_pines().tensor, float)
    slow = decaying(500)
    for name, x, ranks, sequential in [
        ("300³, rank 20", cube, [20] * 3, True),
        ("500³ with no gap, rank 20", slow, [20] * 3, True),
        ("64⁴, rank 8", low_rank((64,) * 4, 8, 0.01), [8] * 4, True),
        ("Indian Pines", pines, [40, 40, 10], True),
        ("300³, rank 20", cube, [20] * 3, False),
    ]:
        for kind in "float64", "float32":
            against_blas(name, x, ranks, sequential, kind)
    against_blas("500³ of exact rank 100", slow, [20] * 3, False, "float64")
    against_blas("200³, rank 20", low_rank((200,) * 3, 20, 0.01, complex), [20] * 3, False, "complex128")

    x = 1 / (np.indices((200,) * 3).sum(0) + 3.0)
    ours = partial(hosvd.HOSVD(max_error=1e-10).fit, x)
    assert error(ours().to_dense(), x) <= 1e-10
    peer = seconds(
        lambda: [scipy.linalg.svd(scipy.linalg.qr(unfold(x, m).T, mode="raw")[1]) for m in range(3)], 3
    )
    compare("HOSVD 200³ to an error of 1e-10", seconds(ours), {"LAPACK's QR and SVD": peer})

    x = low_rank((6000, 70, 70), 10, 0.01)
    ours = partial(hosvd.HOSVD(10).fit, x)
    assert error(ours().to_dense(), x) < 0.0101
    svds = partial(scipy.sparse.linalg.svds, k=10, return_singular_vectors="u")
    peer = seconds(lambda: [svds(unfold(x, mode)) for mode in range(3)], 2)
    compare("HOSVD 6000 × 70 × 70, rank 10", seconds(ours), {"`svds`": peer})

    square = normal((2400, 2400))
    peak = 2 * 2400**3 / seconds(lambda: square @ square)
    # Three Gram matrices, of which only a triangle is needed, and the first product of the projection.
    rate = (3 * 300**4 + 2 * 20 * 300**3) / seconds(partial(hosvd.HOSVD(20).fit, cube))
    print(f"\nHOSVD 300³ runs at {rate / 1e9:.0f} GFLOP/s, {rate / peak:.0%} of dgemm's {peak / 1e9:.0f}.")


def als_sweeps(shape, kind):
    x = low_rank(shape, 20, 0.01, kind)
    rng = np.random.default_rng(0)
    start = np.ones(16, kind), [rng.random((size, 16)).astype(kind) for size in shape]

    def ours(sweeps):
        return hosvd.CPD(16, method="als", init=start, max_iter=sweeps, tol=0).fit(x)

    def with_tensorly(sweeps):
        return parafac(x, 16, init=(start[0], list(start[1])), n_iter_max=sweeps, tol=0)

    assert abs(ours(3).relative_error - error(tensorly.cp_to_tensor(with_tensorly(3)), x)) < 1e-3
    peers = {"TensorLy": seconds_per_sweep(with_tensorly, 1)}
    if kind == "float64":
        tensor, init = pyttb.tensor(x), pyttb.ktensor(start[1])
        peers["pyttb"] = seconds_per_sweep(
            lambda sweeps: pyttb.cp_als(tensor, 16, init=init.copy(), maxiters=sweeps, stoptol=0, printitn=0),
            2,
        )
    if len(shape) == 4:  # a dimension tree needs at least these two products for a sweep
        square, half = x.reshape(shape[0] * shape[1], -1), normal((shape[0] * shape[1], 16), kind)
        peers["two BLAS products"] = seconds(lambda: (square @ half, half.T @ square))
    sweep = seconds_per_sweep(ours)
    compare(f"ALS sweep {shape[0]}{'³' if len(shape) == 3 else '⁴'}, rank 16, {kind}", sweep, peers)
    flat = x.reshape(-1)
    return sweep / seconds(lambda: (np.vdot(flat, flat), np.vdot(flat, flat)))


def cp():
    header(*COLUMNS)
    reads = [als_sweeps((300,) * 3, "float64"), als_sweeps((64,) * 4, "float64")]
    als_sweeps((300,) * 3, "float32")
    als_sweeps((200,) * 3, "complex128")
    mixing = np.linalg.cholesky(np.where(np.eye(5), 1, 0.9)).T
    collinear = noisy_cp([np.linalg.qr(normal((100, 5), seed=seed))[0] @ mixing for seed in range(3)], 0.01)
    cases = [("100³, rank 5, cosine 0.9", collinear, 5)]
    cases += [("amino acids, rank 3", np.load(AMINO), 3)] * AMINO.exists()
    for name, x, rank in cases:
        ours = partial(hosvd.CPD(rank).fit, x)
        peer = partial(parafac, x, rank, n_iter_max=2000, random_state=0)
        assert error(ours().to_dense(), x) <= error(tensorly.cp_to_tensor(peer()), x) * (1 + 1e-6)
        compare(f"CP to convergence, {name}", seconds(ours), {"TensorLy": seconds(peer, 2)})
    print(
        f"\nA sweep takes {reads[0]:.2f} (300³) and {reads[1]:.2f} (64⁴) times as long as reading the tensor twice."
    )


def defaults():
    """Whole default fits of a tensor with no low CP rank, to about the error that TensorLy reaches."""
    header(*COLUMNS)
    factors = [np.linalg.qr(normal((60, 20), seed=seed)).Q for seed in range(3)]
    x = tensorly.tucker_to_tensor((normal((20,) * 3, seed=3), factors))
    x += 0.5 * x.std() * normal(x.shape, seed=4)
    seen = np.random.default_rng(0).random(x.shape) < 0.7
    cases = [(f"rank {rank}", x, hosvd.CPD(rank), parafac, None) for rank in (30, 100, 300)]
    cases += [
        ("rank 20, 30% missing", x, hosvd.CPD(20), partial(parafac, mask=seen), seen),
        (
            "rank 10, non-negative",
            np.abs(x),
            hosvd.CPD(10, nonnegative=True),
            non_negative_parafac_hals,
            None,
        ),
    ]
    for name, data, solver, method, mask in cases:
        ours, peer = partial(solver.fit, data, mask), partial(method, data, solver.rank, random_state=0)
        judged = ... if mask is None else ~mask
        theirs = error(tensorly.cp_to_tensor(peer())[judged], data[judged])
        assert error(ours().to_dense()[judged], data[judged]) < (1.001 if mask is None else 1.01) * theirs
        compare(f"Default CP, noisy 60³, {name}", seconds(ours, 2), {"TensorLy": seconds(peer, 2)})


def small():
    header(*COLUMNS)
    for name, x in ("rank 3 and noise", low_rank((10,) * 3, 3, 0.1)), ("pure noise", normal((10,) * 3)):
        for solver, peer, rebuild in [
            (hosvd.HOSVD(3), partial(tucker, x, [3] * 3, n_iter_max=0), tensorly.tucker_to_tensor),
            (hosvd.HOOI(3), partial(tucker, x, [3] * 3), tensorly.tucker_to_tensor),
            (hosvd.CPD(3), partial(parafac, x, 3), tensorly.cp_to_tensor),
        ]:
            assert error(solver.fit(x).to_dense(), x) <= error(rebuild(peer()), x) + 1e-7
            ours = seconds(partial(solver.fit, x))
            compare(f"{type(solver).__name__} 10³, {name}", ours, {"TensorLy": seconds(peer)})


GROWTH = """
import numpy as np, hosvd
def peak(): return 1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
rng = np.random.default_rng(0)
solver = hosvd.{solver}
solver.fit(rng.random((60,) * 3))
x = rng.random({shape})
before = peak()
solver.fit(x)
print(x.nbytes, peak() - before)
"""


def memory():
    header("Work", "Input", "Peak beyond it", "Share")
    als = 'CPD(16, method="als", max_iter=3)'
    for solver, shape in [
        ("HOSVD(10)", (300,) * 3),
        ("HOSVD(10)", (6000, 70, 70)),
        ("HOSVD(10)", (30_000, 3, 2)),
        (als, (300,) * 3),
        (als, (64,) * 4),
        ("CPD(16, max_iter=3)", (64,) * 4),
    ]:
        script = GROWTH.format(solver=solver, shape=shape)
        size, extra = map(int, subprocess.check_output([sys.executable, "-Wignore", "-c", script]).split())
        row(
            f"`{solver}`, {' × '.join(map(str, shape))}",
            f"{size / 1e6:.0f} MB",
            f"{extra / 1e6:.1f} MB",
            f"{extra / size:.0%}",
        )


def quality():
    header("Exact tensors", "Recovered of 100, real", "Complex", "Mean time")
    for shape, rank in ((20, 20, 20), 6), ((8, 7, 6, 5), 4), ((7, 7, 7), 9):
        counts, start = [], timeit.default_timer()
        for kind in float, complex:
            factors = (
                [normal((n, rank), kind, [seed, mode]) for mode, n in enumerate(shape)] for seed in range(100)
            )
            tensors = (noisy_cp(each, 0) for each in factors)
            counts.append(sum(error(hosvd.CPD(rank).fit(x).to_dense(), x) < 1e-9 for x in tensors))
        row(
            f"{' × '.join(map(str, shape))}, rank {rank}",
            *counts,
            duration((timeit.default_timer() - start) / 200),
        )


GROUPS = {
    "svd": svd,
    "hosvd": hosvd_,
    "cp": cp,
    "defaults": defaults,
    "small": small,
    "memory": memory,
    "quality": quality,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", hosvd.ConvergenceWarning)
    hosvd.show_config()
    for group in sys.argv[1:] or GROUPS:
        GROUPS[group]()
