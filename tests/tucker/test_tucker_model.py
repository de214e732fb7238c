import dataclasses

import numpy as np
import pytest
from oracles import hilbert, normal, orthonormality, random_cp, relative
from scipy.sparse import coo_array

from hosvd import HOSVD, ConvergenceWarning, Tucker


@pytest.mark.parametrize("rank", [2, (4, 1, 3), (9, None, 2)])
@pytest.mark.parametrize("x", [normal(np.random.default_rng(0), (7, 6, 5), complex), hilbert(12) * 1e200])
def test_truncating_equals_refitting(x, rank):
    cut = HOSVD(5).fit(x).truncate(rank)
    refit = HOSVD(cut.rank).fit(x)
    assert relative(cut.core, refit.core) < 1e-12
    assert cut.relative_error == pytest.approx(refit.relative_error, rel=1e-9)


def test_a_whole_mode_is_truncated_to_its_best_subspace(rng):
    x = normal(rng, (9, 6, 5))
    cut = HOSVD((None, 6, 5)).fit(x).truncate((3, None, 2))
    assert (cut.rank, cut.whole_modes) == ((3, 6, 2), ())
    assert max(map(orthonormality, cut.factors)) < 1e-14
    assert relative(cut.to_dense(), HOSVD((3, 6, 2)).fit(x).to_dense()) < 1e-12
    assert cut.relative_error == pytest.approx(relative(cut.to_dense(), x))


def test_a_long_whole_mode_takes_no_square_of_memory(rng, tmp_path):
    model = HOSVD((None, 2, 2)).fit(normal(rng, (200_000, 2, 3)))
    assert model.factors[0][-1, -2:].tolist() == [0, 1]
    assert model.compression_ratio == pytest.approx(1.5, rel=1e-4)
    assert model.to_dense(np.s_[5]).shape == (2, 3)
    model.save(tmp_path / "model.npz")
    assert (tmp_path / "model.npz").stat().st_size < 7e6


def test_description():
    model = HOSVD((2, 3, 4)).fit(hilbert(10))
    assert model.compression_ratio == 1000 / (24 + 90)
    assert repr(model).startswith(
        "Tucker(shape=(10, 10, 10), rank=(2, 3, 4), dtype=float64, relative_error=0.0"
    )


def test_parts_that_do_not_fit_are_refused():
    with pytest.raises(ValueError, match="as many columns"):
        Tucker(np.ones((2, 2)), (np.eye(3, 2), np.eye(3)))


@pytest.mark.parametrize("form", ["single", "double", "sparse", "masked"])
def test_projection_does_not_invert_the_rounding_in_a_core(form, rng):
    x = random_cp(rng, (40, 30, 20), 3)[0]
    new = (x[:4] + 0.01 * rng.standard_normal((4, 30, 20))).astype("f8" if form == "double" else "f4")
    mask = rng.random(new.shape) < 0.8 if form == "masked" else None
    model = HOSVD(4).fit(x.astype("f4"))
    rows = model.project(coo_array(new) if form == "sparse" else new, mask=mask)
    assert np.abs(rows[:, :3] - model.factors[0][:4, :3]).max() < 1e-3
    assert np.abs(rows[:, 3]).max() < 1e-3


@pytest.mark.parametrize("rank", [None, (12, None, 12)])
@pytest.mark.parametrize("max_error", [0.3, 1e-2, 1e-4])
def test_truncating_to_an_error(rank, max_error, dtype):
    x = hilbert(20).astype(dtype)
    model = HOSVD(rank).fit(x).truncate(max_error=max_error)
    assert relative(model.to_dense(), x) == pytest.approx(model.relative_error, rel=1e-2)
    assert model.relative_error <= max_error
    for mode in 0, 2:
        smaller = {mode: model.rank[mode] - 1}
        assert not smaller[mode] or model.truncate(smaller).relative_error > 0.99 * max_error


def test_an_error_that_truncating_cannot_meet():
    model = HOSVD(4).fit(hilbert(20))
    with pytest.raises(ValueError, match="own error"):
        model.truncate(max_error=model.relative_error / 2)
    assert model.truncate(max_error=model.relative_error).rank == model.rank
    with pytest.raises(ValueError, match="no known error"):
        Tucker(*model).truncate(max_error=0.1)
    with pytest.raises(TypeError, match="needs a rank"):
        model.truncate()
    with pytest.warns(ConvergenceWarning, match="not met"):
        assert not model.truncate(1, max_error=0.01).converged
    assert model.converged


def test_another_factor_for_a_whole_mode_is_not_ignored(rng):
    model = HOSVD((None, 2)).fit(normal(rng, (3, 4)))
    with pytest.raises(ValueError, match="must be the identity"):
        dataclasses.replace(model, factors=(normal(rng, (3, 3)), model.factors[1]))


@pytest.mark.parametrize("seed", range(40))
def test_values_and_errors_do_not_depend_on_which_modes_are_short_or_whole(seed, dtype):
    rng = np.random.default_rng(seed)
    shape = rng.choice([2, 3, 5, 90], rng.integers(3, 6), p=[0.25, 0.25, 0.2, 0.3])
    shape[3:] = np.minimum(shape[3:], 5)
    shape = rng.permutation(shape)
    ranks = [None if rng.random() < 0.3 else int(rng.integers(1, 4)) for _ in shape]
    ranks[1] = 2
    x = np.asarray(normal(rng, shape, dtype), order=rng.choice(["C", "F"]))
    model = HOSVD(ranks, sequential=seed % 2 == 1).fit(x)
    exact, tolerance = model.core, 100 * float(np.finfo(dtype).eps)
    for factor in model.factors:
        exact = np.tensordot(exact, factor, (0, 1))
    assert model.to_dense().flags.c_contiguous
    assert relative(model.to_dense(), exact) < tolerance
    assert relative(model.to_dense(np.s_[1:2, ..., :1]), exact[1:2, ..., :1]) < tolerance
    assert model.relative_error == pytest.approx(relative(exact, x), abs=tolerance)
    assert HOSVD(ranks).fit(np.asarray(exact, order="F")).relative_error < tolerance
