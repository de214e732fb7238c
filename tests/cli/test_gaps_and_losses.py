"""The command's options for missing values, shrinkage and losses."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from oracles import random_cp, relative, with_noise
from scipy.sparse import coo_array

import hosvd

COMMANDS = {"cp": hosvd.CPD, "tucker --hooi": hosvd.HOOI}
each_command = pytest.mark.parametrize("command", COMMANDS)


@pytest.mark.parametrize(
    ("command", "name", "format"),
    [
        ("cp --starts 1", "seen.tns", "frostt"),
        ("tucker --hooi", "seen.tns", None),
        ("cp --starts 1", "seen.npz", None),
    ],
)
def test_absent_entries_are_zeros_unless_they_are_missing(run, x, rng, command, name, format):
    seen = rng.random(x.shape) < 0.5
    hosvd.write_tensor(name, coo_array(x * seen), format=format)
    assert not run(f"{command} {name} -r 2 --absent missing -o missing").err
    assert relative(hosvd.load("missing").to_dense(), x) < 1e-6
    for flag in "", "--absent zero":
        assert float(run(f"{command} {name} -r 2 {flag} --tol 1e-3").summary["relative error"]) > 0.5


@each_command
def test_the_zero_that_keeps_a_frostt_files_shape_is_no_observation(run, x, rng, command):
    seen = rng.random(x.shape) < 0.5
    seen[..., -2:] = False
    hosvd.write_tensor("padded.tns", coo_array(x * seen), format="frostt")
    assert Path("padded.tns").read_text().split()[-4:-1] == ["8", "9", "30"]
    fitted = run(f"{command} padded.tns -r 2 --absent missing -o model")
    assert fitted.summary["shape"] == "8 x 9 x 30"
    assert "taken to mark the shape" in fitted.err
    predicted = hosvd.load("model").to_dense()
    assert relative(predicted[..., :-2], x[..., :-2]) < 1e-6
    assert relative(predicted[..., -1], x[..., :-2].mean(-1)) < 1e-6


def test_other_zeros_and_repeats_are_observations_and_nan_is_none(run):
    Path("x.tns").write_text("1 1 2\n1 1 4\n1 2 0\n2 1 6\n2 1 nan\n2 2 0\n")
    assert not run("cp x.tns -r 1 --absent missing --missing --no-shrink -o model").err
    np.testing.assert_allclose(hosvd.load("model").to_dense(), [[3, 0], [6, 0]], atol=1e-4)


@each_command
def test_no_shrink(run, x, rng, command):
    holed = np.where(rng.random(x.shape) < 0.6, with_noise(rng, x, 0.1), np.nan)
    np.save("holed.npy", holed)
    for flag, shrink in ("", True), ("--no-shrink", False):
        summary = run(f"{command} holed.npy -r 2 --missing {flag} -o model").summary
        expected = COMMANDS[command](2, shrink=shrink).fit(holed, mask=~np.isnan(holed))
        assert relative(hosvd.load("model").to_dense(), expected.to_dense()) < 1e-6
        assert ("noise" in summary) == shrink


@pytest.mark.parametrize("loss", ["poisson", "huber"])
def test_loss(run, x, rng, loss):
    counts = rng.poisson(20 * x)
    np.save("counts.npy", counts)
    summary = run(f"cp counts.npy -r 2 --loss {loss} --starts 1 -o model").summary
    expected = hosvd.CPD(2, loss=loss, starts=1).fit(counts)
    assert relative(hosvd.load("model").to_dense(), expected.to_dense()) < 1e-6
    assert summary["loss"] == run("info model").summary["loss"]
    assert summary["loss"] == f"{loss}, at an objective of {expected.objective:.6g}"


def test_a_large_file_with_missing_values_stays_on_disk(run, rng):
    x = random_cp(rng, (200, 180, 160), 1)[0]
    np.save("large.npy", np.where(rng.random(x.shape) < 0.3, np.nan, x))
    tracemalloc.start()
    fitted = run("cp large.npy -r 1 --missing --method als -o model")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (fitted.status, fitted.err) == (0, "")
    assert peak < x.nbytes / 2
    assert relative(hosvd.load("model").to_dense(), x) < 1e-6


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("cp x.npy -r 2 --absent missing", "use --missing"),
        ("cp sparse.tns -r 2 --missing", "use --absent missing"),
        ("cp sparse.tns -r 2 --loss huber", "huber"),
        ("cp negative.npy -r 2 --loss poisson", "needs counts"),
        ("cp x.npy -r 2 --loss absolute", "invalid choice"),
        ("cp x.npy -r 2 --clusters 2 --loss huber", "loss cannot be used on a network"),
        ("tucker sparse.tns -r 2 --absent missing", "--absent missing cannot be used without --hooi"),
        ("tucker x.npy -r 2 --no-shrink", "--no-shrink cannot be used without --hooi"),
    ],
)
def test_what_does_not_combine_is_refused_in_one_line(run, x, line, cause):
    np.save("negative.npy", -x)
    result = run(line)
    assert result.failed_with(cause), result


def test_a_nonnegative_tucker_model(run, x, rng):
    seen = rng.random(x.shape) < 0.8
    np.save("holed.npy", np.where(seen, np.abs(x), np.nan))
    found = run("tucker holed.npy -r 2,3,2 --nonnegative --missing --tol 1e-3 -o model --plot p.png")
    assert found.summary["model"] == "Tucker, non-negative"
    expected = hosvd.NonnegativeTucker((2, 3, 2), tol=1e-3).fit(np.abs(x), seen)
    assert relative(hosvd.load("model").to_dense(), expected.to_dense()) < 1e-6
    assert Path("p.png").stat().st_size
