"""Non-negative Tucker models: their fit, and what they can do afterwards."""

import functools

import numpy as np
import pytest
import scipy.optimize
from oracles import normal, relative, tucker_dense, unfold, with_noise
from scipy.sparse import coo_array

import hosvd
from hosvd import HOOI, NonnegativeTucker, Observed, Tucker


def planted(rng, shape=(14, 12, 10), rank=(3, 2, 3)):
    return tucker_dense(
        rng.random(rank) ** 2, [rng.random(size) ** 3 for size in zip(shape, rank, strict=True)]
    )


def is_nonnegative(model):
    return model.nonnegative and all(part.min() >= 0 for part in (model.core, *model.factors))


@pytest.mark.parametrize(
    ("shape", "rank"),
    [
        ((30, 20), (3, 3)),
        ((14, 12, 10), (3, 2, 3)),
        ((50, 40, 30), (4, 3, 2)),
        ((16, 15, 14, 13), (2, 3, 1, 2)),
    ],
)
def test_planted_models_are_fitted_down_to_the_noise_and_in_normal_form(shape, rank, rng):
    """The last two are large enough to be compressed first."""
    x = with_noise(rng, clean := planted(rng, shape, rank), 0.05)
    model = NonnegativeTucker(rank).fit(x)
    assert is_nonnegative(model)
    assert model.converged
    assert model.relative_error == pytest.approx(relative(model.to_dense(), x), rel=1e-9)
    assert model.relative_error < relative(clean, x)
    for mode, factor in enumerate(model.factors):
        assert np.allclose(np.linalg.norm(factor, axis=0), 1)
        assert (np.diff(np.linalg.norm(unfold(model.core, mode), axis=1)) <= 0).all()


@pytest.mark.parametrize("rank", [(3, 2, 3), (3, None, 1), (None, 2, None)], ids=str)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_the_core_is_the_best_for_the_factors(rank, is_weighted, rng):
    x = with_noise(rng, planted(rng, (7, 5, 6)), 0.5)
    weights = rng.random(x.shape) + 0.2 if is_weighted else np.ones(x.shape)
    model = NonnegativeTucker(rank, shrink=False, tol=1e-11).fit(x, entry_weights=weights)
    roots, design = np.sqrt(weights).ravel(), functools.reduce(np.kron, model.factors)
    distance = scipy.optimize.nnls(design * roots[:, None], x.ravel() * roots)[1]
    assert model.relative_error == pytest.approx(distance / np.linalg.norm(x.ravel() * roots), rel=1e-6)
    assert model.whole_modes == tuple(mode for mode, width in enumerate(rank) if width is None)
    assert is_nonnegative(model)


def test_exact_data_stays_exact_through_a_compressed_copy(rng):
    x = planted(rng, (50, 40, 30), (2, 2, 2))
    assert relative(NonnegativeTucker((2, None, 2)).fit(x).to_dense(), x) < 1e-9


def test_with_nothing_to_cut_or_to_explain(rng):
    x = normal(rng, (4, 3, 2))
    assert relative(NonnegativeTucker([None] * 3).fit(x).to_dense(), np.maximum(x, 0)) < 1e-14
    model = NonnegativeTucker(2).fit(-np.abs(x))
    assert (model.relative_error, model.core.any()) == (1, False)


def test_a_huge_sparse_tensor_is_not_made_dense(rng):
    block = with_noise(rng, planted(rng, (9, 8, 7), (2, 2, 2)), 0.1)
    places = [3000 * index for index in np.indices(block.shape).reshape(3, -1)]
    model = NonnegativeTucker(2, starts=1).fit(coo_array((block.ravel(), places), shape=(30_000,) * 3))
    assert relative(model.to_dense(tuple(places)), NonnegativeTucker(2).fit(block).to_dense().ravel()) < 1e-3


@pytest.mark.filterwarnings("ignore::hosvd.ConvergenceWarning")
def test_shrinkage_predicts_scarce_data_better(rng):
    x = with_noise(rng, clean := planted(rng, (40, 30, 20)), 0.3)
    seen = rng.random(x.shape) < 0.03
    entries = Observed(coo_array((x[seen], seen.nonzero()), shape=x.shape))
    shrunk, plain = (NonnegativeTucker(3, shrink=s, starts=1).fit(entries) for s in (True, False))
    errors = [relative(model.to_dense()[~seen], clean[~seen]) for model in (shrunk, plain)]
    assert errors[0] < min(0.8 * errors[1], 0.4)
    assert is_nonnegative(shrunk)
    assert shrunk.shrinkage.noise == pytest.approx(np.std(x - clean), rel=0.25)
    assert relative(shrunk.project(entries), shrunk.factors[0]) < 0.05
    assert relative(shrunk.project(x[0], mask=np.zeros(x[0].shape, bool)), shrunk.shrinkage.means[0]) < 1e-9


def test_slices_in_their_own_units_are_all_predicted(rng):
    clean, units = planted(rng, (20, 18, 16)), np.logspace(-3, 3, 20)[:, None, None]
    x, seen = with_noise(rng, clean, 0.05) * units, rng.random(clean.shape) < 0.5
    model = NonnegativeTucker((3, 2, 3), starts=1).fit(x, seen)
    assert relative((model.to_dense() / units)[~seen], clean[~seen]) < 0.05
    assert model.relative_error == pytest.approx(relative(model.to_dense()[seen], x[seen]))
    assert is_nonnegative(model)


def test_a_given_model_is_taken_up_and_a_signed_one_lends_its_subspaces(rng):
    x = with_noise(rng, planted(rng), 0.05)
    model = NonnegativeTucker((3, None, 3)).fit(x)
    again = NonnegativeTucker((3, None, 3), init=model).fit(x)
    assert again.history[0] <= model.relative_error * (1 + 1e-12)
    for init in HOOI((3, None, 3)).fit(x), "random":
        assert NonnegativeTucker((3, None, 3), init=init).fit(x).relative_error < 1.01 * model.relative_error
    with pytest.raises(ValueError, match="init has shape"):
        NonnegativeTucker(2, init=model).fit(x)
    with pytest.raises(ValueError, match="real data"):
        NonnegativeTucker(2).fit(x * 1j)


@pytest.mark.parametrize("form", [np.asarray, coo_array])
def test_new_slices_get_the_best_nonnegative_rows(form, rng):
    model, new = NonnegativeTucker((3, None, 3)).fit(planted(rng)), normal(rng, (14, 12, 4)) + 0.2
    design = unfold(tucker_dense(model.core, [*model.factors[:2], np.eye(3)]), 2).T
    expected = [scipy.optimize.nnls(design, row)[0] for row in unfold(new, 2)]
    assert relative(model.project(form(new), 2), np.array(expected)) < 1e-8


def test_truncation_gives_the_nearest_nonnegative_model(rng):
    model = NonnegativeTucker((3, None, 3)).fit(planted(rng))
    whole = model.to_dense()
    for rank in (2, None, 2), (None, 1, 2):
        cut = model.truncate(rank)
        best = NonnegativeTucker([rank[0] or 3, *rank[1:]]).fit(whole)
        assert is_nonnegative(cut)
        assert (cut.rank, cut.whole_modes) == (best.rank, best.whole_modes)
        assert relative(cut.to_dense(), whole) < 1.01 * best.relative_error
        assert np.isnan(cut.relative_error)
    assert model.truncate(20) is model
    with pytest.raises(ValueError, match="not orthonormal"):
        model.truncate(max_error=0.5)


def test_a_model_built_by_hand_is_truncated_as_its_tensor_would_be(rng):
    model = Tucker(normal(rng, (4, 3, 5)), [normal(rng, size) for size in [(9, 4), (8, 3), (3, 5)]])
    expected = hosvd.HOSVD(2).fit(model.to_dense())
    assert relative(model.truncate(2).to_dense(), expected.to_dense()) < 1e-10


def test_the_studies_of_cp_models_refuse_it_by_name(rng):
    x, solver = planted(rng), NonnegativeTucker(1)
    for study, subject in (
        (hosvd.split_half, solver),
        (hosvd.bootstrap, solver),
        (hosvd.influence, solver.fit(x)),
    ):
        with pytest.raises(TypeError, match=r"must be a CP.*Tucker"):
            study(subject, x)


def test_labels_and_a_file(tmp_path, rng):
    labels = {"site": list("abcdefghijklmn"), "hour": range(12), "day": range(10)}
    x = hosvd.Labelled(planted(rng), labels)
    NonnegativeTucker({"site": 3, "hour": 2}).fit(x).save(tmp_path / "model.npz")
    model = hosvd.load(tmp_path / "model.npz")
    assert is_nonnegative(model)
    assert list(model.to_frame("site").index) == labels["site"]
    assert model.predict({"site": "c", "hour": 4, "day": 1}).item() == pytest.approx(
        x.data[2, 4, 1], rel=1e-3
    )
