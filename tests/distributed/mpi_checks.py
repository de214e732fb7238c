"""What each process of a job runs: `mpi_checks.py FOLDER [CHECK...]`. A process that passes leaves a file there."""

import dataclasses
import itertools
import os
import shutil
import signal
import socket
import sys
import tempfile
import threading
import warnings
from pathlib import Path

import numpy as np
import pytest
from mpi4py import MPI
from scipy.sparse import coo_array

sys.path.insert(0, str(Path(__file__).parents[1]))
from oracles import hilbert, random_cp, relative
from processes import threads_in_use
from sizes import change

import hosvd
from hosvd import CPD, HOSVD, DistributedCPD, DistributedHOSVD, LocalBlock

comm = MPI.COMM_WORLD
LAST = comm.rank == comm.size - 1
X = random_cp(np.random.default_rng(0), (9, 8, 31), 3, complex, noise=0.05)[0]
SMALL = {"clusters": 3, "overlap": 3, "grid": (2, 3)}
SOLVERS = [DistributedCPD(3, comm=comm, **SMALL), DistributedHOSVD(3, comm=comm)]


def assert_same(model, expected, error=1e-7):
    found = [model[0], *model[1]]
    assert all(np.array_equal(own, root) for own, root in zip(found, comm.bcast(found), strict=True))
    assert model.dtype == expected.dtype
    assert relative(model.to_dense(), expected.to_dense()) < error
    assert model.relative_error == pytest.approx(expected.relative_error, abs=error)


def own_piece(x, mode):
    """In the reverse order of the processes, and in Fortran order."""
    rows = np.array_split(np.arange(x.shape[mode]), comm.size)[::-1][comm.rank]
    offset = [int(rows[0]) if axis == mode and len(rows) else 0 for axis in range(x.ndim)]
    return LocalBlock(np.asfortranarray(x.take(rows, mode)), offset, x.shape)


class Recorded:
    def __init__(self, x, fails=False):
        self.x, self.shape, self.dtype, self.fails, self.reads = x, x.shape, x.dtype, fails, np.zeros(x.shape)

    def __getitem__(self, key):
        if self.fails:
            raise OSError("the disk is gone")
        self.reads[key] += 1
        return self.x[key].copy()


def processes_run_the_algorithm_of_one_process():
    networks = [
        SMALL,
        {"grid": [(2, 2), (1, 3)], "topology": "ring"},
        {"clusters": 1, "grid": (3, 2), "topology": "mesh", "consensus": "metropolis", "rounds": 2},
        {"clusters": 2, "grid": (3, 1), "consensus": "all-reduce"},
        {"clusters": 1, "grid": (1, 1)},
        {"clusters": 2, "grid": (2, 2), "topology": "path", "drop": 0.3, "starts": 2},
        {"clusters": 1, "grid": (3, 2), "consensus": "metropolis", "rounds": 3, "drop": 0.3},
    ]
    for network in networks:
        options = {"method": "als", "init": "random", "max_iter": 3, "tol": 0, **network}
        with pytest.warns(hosvd.ConvergenceWarning):
            model = DistributedCPD(3, comm=comm, **options).fit(X)
        with pytest.warns(hosvd.ConvergenceWarning):
            alone = DistributedCPD(3, **options).fit(X)
        assert_same(model, alone, 1e-10)
        for own, expected in zip(model.report.clusters, alone.report.clusters, strict=True):
            assert own.traffic == expected.traffic


def every_way_to_pass_data_gives_one_model():
    for solver, expected in zip(SOLVERS, [DistributedCPD(3, **SMALL).fit(X), HOSVD(3).fit(X)], strict=True):
        for x in X, None if comm.rank else np.asfortranarray(X), X if LAST else None, own_piece(X, 0):
            assert_same(solver.fit(x), expected, 1e-6)


def defaults_are_as_good_as_a_central_fit():
    x = random_cp(np.random.default_rng(1), (3, 40, 30, 25), 2, np.float32, noise=0.05)[0]
    for given in x, own_piece(x, 0), own_piece(x, 1):
        assert_same(DistributedCPD(2, comm=comm).fit(given), CPD(2).fit(x), 1e-4)
    for scale in 0, 1e-200, 1e200:
        assert_same(DistributedCPD(3, comm=comm).fit(X * scale), CPD(3).fit(X * scale), 1e-5)


def in_order(x, order, options):
    model, back = HOSVD(**options).fit(x.transpose(order)), np.argsort(order)
    factors, values = ([parts[mode] for mode in back] for parts in (model.factors, model.singular_values))
    return dataclasses.replace(
        model, core=model.core.transpose(back), factors=factors, singular_values=values
    )


def hosvd_is_as_accurate_as_in_one_process():
    tall = random_cp(np.random.default_rng(2), (3, 90, 4), 3, noise=0.1)[0]
    for x in (
        hilbert(18),
        hilbert(6, 4).astype(np.float32),
        tall * 1e200,
        np.ones((2, 2)),
        np.zeros((2, 3, 9)),
    ):
        error = 1e-5 if x.dtype == np.float32 else 1e-12
        for options in {"rank": 2}, {"max_error": 10 * error}, {"rank": 2, "sequential": True}:
            model, expected = DistributedHOSVD(comm=comm, **options).fit(x), HOSVD(**options).fit(x)
            if "sequential" in options:  # which may take the modes in any order
                orders = (in_order(x, order, options) for order in itertools.permutations(range(x.ndim)))
                expected = min(orders, key=lambda each: relative(model.to_dense(), each.to_dense()))
            assert_same(model, expected, 10 * error)
            for found, values in zip(model.singular_values, expected.singular_values, strict=True):
                # That form may give only the kept ones.
                assert len(found) == len(values) or "sequential" in options
                np.testing.assert_allclose(found, values[: len(found)], rtol=0, atol=error * values[0])


def a_sketch_is_the_one_of_a_single_process():
    x = random_cp(np.random.default_rng(4), (40, 30, 25), 3, noise=0.01)[0]
    for given in x, own_piece(x, 1):
        model = DistributedHOSVD(3, method="sketch", comm=comm).fit(given)
        assert [len(values) for values in model.singular_values] == [3, 3, 3]
        assert_same(model, HOSVD(3, method="sketch").fit(x), 1e-9)


def large_transfers_go_in_pieces():
    x = random_cp(np.random.default_rng(3), (50, 60, 70), 2, noise=0.01)[0]
    with pytest.MonkeyPatch.context() as patch:
        change(patch, MESSAGE_BYTES=150_000)
        for solver, central in (DistributedHOSVD, HOSVD), (DistributedCPD, CPD):
            assert_same(solver(2, comm=comm).fit(None if comm.rank else x), central(2).fit(x), 1e-6)


def no_entry_is_read_by_two_processes():
    for solver in DistributedCPD(3, comm=comm, clusters=1, grid=(3, 4)), SOLVERS[1]:
        solver.fit(x := Recorded(X))
        assert (comm.allreduce((x.reads > 0).astype(int)) == 1).all()
        assert np.mean(x.reads > 0) < 1.5 / comm.size


def every_kind_of_data_from_a_file():
    x = random_cp(np.random.default_rng(5), (9, 8, 11), 2, noise=0.05)[0]
    seen = np.abs(x) > 0.1 * x.std()
    options = {"init": CPD(2).fit(x), "max_iter": 3, "tol": 0}
    folder = comm.bcast(None if comm.rank else tempfile.mkdtemp())
    for name, kind, tensor in ("frostt", LocalBlock, coo_array(x * seen)), ("npy", np.memmap, x):
        if comm.rank == 0:
            hosvd.write_tensor(Path(folder, name), tensor, format=name)
        comm.Barrier()
        own = hosvd.read_tensor(Path(folder, name), comm=comm)
        assert isinstance(own, kind)
        assert_same(SOLVERS[1].fit(own), HOSVD(3).fit(tensor))
    with pytest.warns(hosvd.ConvergenceWarning):
        assert_same(DistributedCPD(2, comm=comm, **options).fit(own, seen), CPD(2, **options).fit(x, seen))
    if comm.rank == 0:
        shutil.rmtree(folder)


def threads_are_divided():
    seen = set()
    DistributedCPD(3, comm=comm, callback=lambda *_: not seen.add(threads_in_use())).fit(X)
    (threads,) = seen
    assert threads <= max(1, min(threads_in_use(), os.cpu_count() // comm.size))


def a_callback_on_any_process_stops_all():
    model = DistributedCPD(3, comm=comm, tol=0, max_iter=3, callback=lambda *_: LAST, **SMALL).fit(X)
    assert model.n_iter == 1


def an_error_on_one_process_is_raised_on_all():
    class Unpicklable(ValueError):
        pass

    def fail(error):
        if LAST:
            raise error

    spoiled = X.copy()
    spoiled[8, 7, 30] = np.nan
    for solver in SOLVERS:
        with pytest.raises(ValueError, match=r"NaN at index \(8, 7, 30\)"):
            solver.fit(spoiled if LAST else X)
        with pytest.raises(OSError, match="the disk is gone"):
            solver.fit(Recorded(X, fails=LAST))
        with pytest.raises(OSError, match="the disk is gone"):
            solver.fit(None if comm.rank else Recorded(X, fails=True))
        with pytest.raises(TypeError, match="array of numbers"):
            solver.fit(object() if LAST else X)
    spoiled = X.copy()
    spoiled[8, 7, 14] = np.nan  # in the second slab, but a slice that the first one owns
    solver = DistributedCPD(3, comm=comm, clusters=2, overlap=10, grid=(comm.size, 1))
    with pytest.raises(ValueError, match=r"NaN at index \(8, 7, 14\)"):
        solver.fit(spoiled if LAST else X)
    for error, kind in (Unpicklable("stop"), ValueError), (KeyboardInterrupt("stop"), KeyboardInterrupt):
        with pytest.raises(kind, match="stop"):
            DistributedCPD(3, comm=comm, callback=lambda *_, error=error: fail(error), **SMALL).fit(X)
    with pytest.MonkeyPatch.context() as patch:  # in the middle of a sweep, with messages under way
        if LAST:
            patch.setattr(
                "hosvd.distributed._clusters.blocks.SmallBlocks.solve", lambda *_: fail(MemoryError("full"))
            )
        with pytest.raises(MemoryError, match="full"):
            DistributedCPD(3, comm=comm, method="als", **SMALL).fit(X)
    with pytest.raises(ValueError, match="rank must be at least 1"):
        DistributedCPD(0 if LAST else 3, comm=comm).fit(X)
    with pytest.raises(ValueError, match="only 8 indices"):
        DistributedCPD(3, comm=comm, grid=(1, 9)).fit(X)
    assert_same(SOLVERS[1].fit(X), HOSVD(3).fit(X))


def ctrl_c_at_any_moment_stops_all():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for trial in range(0, 20, 4 if comm.size == 3 else 1):  # jobs of other sizes are among the slow tests

        def interrupt_soon(sweep, error, trial=trial):
            if sweep == 1 and comm.rank == trial % comm.size:
                threading.Timer(trial / 2000, os.kill, (os.getpid(), signal.SIGINT)).start()

        solver = DistributedCPD(3, comm=comm, grid=(3, 2), tol=0, max_iter=10**6, callback=interrupt_soon)
        with pytest.raises(KeyboardInterrupt):
            solver.fit(X)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def processes_that_disagree_are_refused():
    if comm.size == 1:
        return
    piece = LocalBlock(X, (0, 0, 0), X.shape)
    for x, message in (
        (X[1:] if LAST else X, "on process 0 but"),
        (piece if LAST else X, "only one"),
        (piece, "overlap"),
    ):
        with pytest.raises(ValueError, match=message):
            SOLVERS[0].fit(x)
    for solver in SOLVERS:
        with pytest.raises(ValueError, match=r"other values on process 1 .* LocalBlock"):
            solver.fit(1e-200 * X[..., 6 * comm.rank : 6 * comm.rank + 6])
    assert_same(SOLVERS[1].fit(X.astype(np.complex64) if LAST else X), HOSVD(3).fit(X), 1e-6)
    with pytest.raises(ValueError, match="rank is 3 on process 0 but 4"):
        DistributedHOSVD(4 if LAST else 3, comm=comm).fit(X)


CHECKS = [
    processes_run_the_algorithm_of_one_process,
    every_way_to_pass_data_gives_one_model,
    defaults_are_as_good_as_a_central_fit,
    hosvd_is_as_accurate_as_in_one_process,
    a_sketch_is_the_one_of_a_single_process,
    large_transfers_go_in_pieces,
    no_entry_is_read_by_two_processes,
    every_kind_of_data_from_a_file,
    threads_are_divided,
    a_callback_on_any_process_stops_all,
    an_error_on_one_process_is_raised_on_all,
    ctrl_c_at_any_moment_stops_all,
    processes_that_disagree_are_refused,
]


def on_two_hosts():
    assert len(set(comm.allgather(socket.gethostname()))) == 2
    print(MPI.get_vendor()[0])


def killed():
    DistributedCPD(3, comm=comm, callback=lambda *_: LAST and os.kill(os.getpid(), signal.SIGKILL)).fit(X)


if __name__ == "__main__":
    warnings.simplefilter("error", RuntimeWarning)
    for name in sys.argv[2:] or [check.__name__ for check in CHECKS]:
        globals()[name]()
    Path(sys.argv[1], f"passed-{comm.rank}").touch()
