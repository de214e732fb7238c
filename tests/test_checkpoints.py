"""A fit that is killed, and started again, goes on from its checkpoint."""

import functools
import json
import os
from dataclasses import dataclass, replace

import numpy as np
import pytest
import wire
from oracles import random_cp, relative
from scipy.sparse import coo_array

import hosvd
from hosvd import CPD, HOOI, PARAFAC2, DistributedCPD, NonnegativeTucker

RNG = np.random.default_rng(0)
X = np.abs(random_cp(RNG, (14, 12, 10), 4, noise=0.3)[0])
SEEN = RNG.random(X.shape) < 0.7
COUNTS = coo_array(RNG.poisson(X / X.mean() / 4).astype(float))
FITS = {
    "core search": (CPD(3, starts=30), X, None),
    "race": (CPD(3, starts=5, method="als", tol=1e-5), X, None),
    "race one by one": (CPD(3, starts=3, nonnegative=True), X, SEEN),
    "complex single": (CPD(2, method="als", tol=1e-5), (X + 1j * X[::-1]).astype("c8"), None),
    "counts": (CPD(2, loss="poisson", starts=2), COUNTS, None),
    "huber": (CPD(2, loss="huber", starts=1, penalties={1: hosvd.penalties.Smooth()}), X, None),
    "hooi": (HOOI((3, 3, None), starts=3), X, None),
    "hooi with gaps": (HOOI(3, starts=2, tol=1e-5), X, SEEN),
    "nonnegative": (NonnegativeTucker(2, tol=1e-5), X, None),
    "compressed copy": (NonnegativeTucker(2, tol=1e-4, starts=2), np.tile(X, (5, 6, 7)), None),
    "parafac2": (PARAFAC2(2, nonnegative=True, starts=2, tol=1e-6), X, SEEN),
    "in step": (DistributedCPD(3, nonnegative=True), X, None),
}


class Killed(Exception):
    pass


def killed_at(last, solver, *data):
    def kill(iteration, _):
        if iteration == last:
            raise Killed

    with pytest.raises(Killed):
        replace(solver, callback=kill, checkpoint_seconds=0).fit(*data)


def resumed(solver, *data):
    seen = []
    return replace(solver, callback=lambda iteration, _: seen.append(iteration)).fit(*data), seen


@pytest.fixture
def file(tmp_path):
    return tmp_path / "fit.npz"


@functools.cache
def whole_fit(name):
    solver, *data = FITS[name]
    return solver.fit(*data)


@pytest.mark.parametrize("share", [0.4, 0.9])
@pytest.mark.parametrize("name", FITS)
def test_a_killed_fit_goes_on_to_the_same_model(name, share, file):
    (solver, *data), whole = FITS[name], whole_fit(name)
    solver, last = replace(solver, checkpoint=file), int(share * whole.n_iter)
    killed_at(last, solver, *data)
    model, seen = resumed(solver, *data)
    assert seen[0] == last
    assert model.converged
    assert not list(file.parent.iterdir())
    assert model.objective == pytest.approx(whole.objective, rel=1e-3)
    if data[1] is None:  # With gaps, the starts that had yet to begin may be grown another way.
        assert model.history == pytest.approx(whole.history, rel=1e-5)
        assert relative(model.to_dense(), whole.to_dense()) < 1e-4


@pytest.mark.filterwarnings("ignore:.*poor minimum")
@pytest.mark.parametrize(
    ("options", "mask"),
    [
        ({}, None),
        ({"polish": False}, None),
        ({"polish": False}, SEEN),
        ({"method": "als", "polish": False}, None),
    ],
)
def test_a_network_goes_on_in_its_last_stage(options, mask, file):
    solver = DistributedCPD(2, clusters=2, grid=(2, 2), tol=1e-5, checkpoint=file, **options)
    whole = solver.fit(X, mask)
    killed_at(3, solver, X, mask)
    with pytest.raises(ValueError, match="another solver"):
        replace(solver, clusters=3).fit(X, mask)
    model, seen = wire.run(2, lambda _: resumed(solver, X, mask))[0][1]
    assert seen[0] == 3
    assert np.array_equal(model.report.clusters[1].nmse[:2], whole.report.clusters[1].nmse[:2])
    assert model.objective == pytest.approx(whole.objective, rel=1e-3)
    assert file.exists() != model.converged


def test_a_network_goes_on_from_any_stage(file, monkeypatch):
    solver = DistributedCPD(2, clusters=2, grid=(2, 1), starts=2, checkpoint=file, checkpoint_seconds=0)
    written, replace_file = [], os.replace
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", lambda *names: (replace_file(*names), written.append(file.read_bytes())))
        whole = solver.fit(X, SEEN)
    for content in written[:: len(written) // 4]:
        file.write_bytes(content)
        model = replace(solver, checkpoint_seconds=300).fit(X, SEEN)
        assert model.objective == pytest.approx(whole.objective, rel=2e-3)


def test_a_fit_goes_on_with_its_data_as_a_list(file):
    rng = np.random.default_rng(0)
    x, seen = random_cp(rng, (30, 30, 30), 3, noise=0.3, cosine=0.8)[0], rng.random((30, 30, 30)) < 0.9
    solver = CPD(3, starts=1, checkpoint=file)
    killed_at(3, solver, x, seen)
    model = solver.fit(hosvd.Observed(coo_array((x[seen], seen.nonzero()), shape=x.shape)))
    assert model.relative_error == pytest.approx(CPD(3).fit(x, seen).relative_error, rel=1e-4)


def test_a_fresh_seed_is_taken_up_again(file):
    solver = CPD(3, method="als", starts=9, rng=None, max_iter=400, tol=0, checkpoint=file)
    killed_at(5, solver, X)
    saved, histories = file.read_bytes(), []
    for _ in range(2):
        file.write_bytes(saved)
        with pytest.warns(hosvd.ConvergenceWarning):
            histories.append(solver.fit(X).history)
    assert np.array_equal(*histories)


def test_a_fit_that_ran_out_of_iterations_goes_on_with_more(file):
    with pytest.warns(hosvd.ConvergenceWarning):
        HOOI(3, max_iter=2, checkpoint=file).fit(X)
    with pytest.warns(hosvd.ConvergenceWarning):
        assert HOOI(3, max_iter=2, checkpoint=file).fit(X).n_iter == 2
    model, seen = resumed(HOOI(3, checkpoint=str(file), threads=1), X)
    assert seen[0] == 3
    assert model.history == pytest.approx(HOOI(3).fit(X).history)


@pytest.mark.parametrize("mask", [None, SEEN])
def test_a_job_goes_on_with_another_number_of_processes(file, mask):
    solver = DistributedCPD(3, method="als", starts=2, tol=1e-3, checkpoint=file)
    whole = wire.run(3, lambda _: solver.fit(X, mask))[0][0]
    stopped = replace(solver, callback=lambda iteration, _: iteration == whole.n_iter - 4)
    wire.run(3, lambda _: stopped.fit(X, mask))
    for model, seen in wire.run(2, lambda _: resumed(solver, X, mask))[0]:
        assert seen[0] == whole.n_iter - 3
        assert relative(model.to_dense(), whole.to_dense()) < 1e-6
    assert not file.exists()


def test_the_checkpoint_of_another_fit_is_refused_and_kept(file):
    solver = CPD(3, method="als", checkpoint=file)
    killed_at(3, solver, X)
    saved, nudged = file.read_bytes(), X.copy()
    nudged[3, 2, 1] *= 1.0001
    for data in (X[::-1],), (X[1:],), (2 * X,), (-X,), (nudged,), (X.astype("f4"),), (X, SEEN):
        with pytest.raises(ValueError, match=r"checkpoint .* of other data"):
            solver.fit(*data)
    for name, value in {"rank": 2, "rng": 1, "nonnegative": True, "loss": "huber", "init": "random"}.items():
        with pytest.raises(ValueError, match=f"checkpoint .* another {name}"):
            replace(solver, **{name: value}).fit(X)
    with pytest.raises(ValueError, match="another solver"):
        HOOI(3, checkpoint=file).fit(X)
    with pytest.raises(ValueError, match="a checkpoint, not a model"):
        hosvd.load(file)
    assert file.read_bytes() == saved


@dataclass(frozen=True, slots=True)
class Slotted(hosvd.penalties.ColumnPenalty):
    setting: object

    def column(self, target, curvature, noise):
        return target


@pytest.mark.parametrize("make", [int, range, bytes, lambda n: {n}, lambda n: functools.partial(max, n)])
def test_so_is_that_of_a_penalty_with_another_setting(make, file):
    first, same, other = (CPD(2, penalties={0: Slotted(make(n))}, checkpoint=file) for n in (1, 1, 2))
    killed_at(4, replace(first, method="als"), X)
    with pytest.raises(ValueError, match="another penalties"):
        replace(other, method="als").fit(X)
    assert resumed(replace(same, method="als"), X)[1][0] == 4


def test_a_damaged_checkpoint_or_another_file_is_refused_and_kept(file):
    solver = HOOI(3, checkpoint=file, checkpoint_seconds=0)
    killed_at(3, solver, X)
    saved, members = file.read_bytes(), dict(np.load(file, allow_pickle=False))
    header = json.dumps(json.loads(members["hosvd"].tobytes())).replace("hosvd._fit.race", "os")
    np.savez(file, **members | {"hosvd": np.frombuffer(header.encode(), "u1")})
    foreign = file.read_bytes()
    HOOI(3).fit(X).save(file)
    flipped = saved[:200] + bytes([saved[200] ^ 1]) + saved[201:]
    for content in b"", b"notes", saved[:-30], flipped, foreign, file.read_bytes():
        file.write_bytes(content)
        with pytest.raises(ValueError, match=r"checkpoint .* is damaged"):
            solver.fit(X)
        assert file.read_bytes() == content


def test_bad_options_are_refused_before_the_work(tmp_path):
    with pytest.raises(TypeError, match="checkpoint must be the name of a file"):
        CPD(2, checkpoint=True)
    with pytest.raises(ValueError, match="checkpoint_seconds"):
        CPD(2, checkpoint_seconds=-1)
    with pytest.raises(FileNotFoundError, match="folder does not exist"):
        CPD(2, checkpoint=tmp_path / "absent" / "fit.npz").fit(X)
    with pytest.raises(ValueError, match="no checkpoint"):
        CPD(2, checkpoint=tmp_path).fit(X)


@pytest.mark.filterwarnings("ignore::hosvd.ConvergenceWarning")
def test_the_fits_of_a_study_do_not_share_a_file(file):
    solver = CPD(2, method="als", max_iter=4, checkpoint=file, checkpoint_seconds=0)
    hosvd.split_half(solver, X)
    assert not file.exists()
    hosvd.bootstrap(solver, X, resamples=3)
    assert resumed(replace(solver, max_iter=5), X)[1] == [5]
    with pytest.raises(ValueError, match="checkpoint serves one fit"):
        hosvd.rank_scan(X, [1, 2], checkpoint=file)
