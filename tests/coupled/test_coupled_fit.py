"""Coupled fits: what they find, under each loss and constraint."""

import dataclasses

import numpy as np
import pytest
from oracles import cp_dense, normal, relative, with_noise
from scipy.sparse import coo_array

import hosvd
from hosvd import CPD, CoupledCPD, Observed, penalties

MODES = [("subject", "gene", "time"), ("subject", "assay")]


def planted(rng, dtype=float, sizes=(20, 9, 8, 7), weights=((1, 1, 1), (1, 1, 1))):
    a, b, c, d = factors = [normal(rng, (size, len(weights[0])), dtype) for size in sizes]
    first, second = np.array(weights, a.real.dtype)
    return [cp_dense(first, [a, b, c]).astype(dtype), cp_dense(second, [a, d]).astype(dtype)], factors


def errors(model, blocks):
    return [relative(found, block) for found, block in zip(model.to_dense(), blocks, strict=True)]


def match(found, expected):
    """The least cosine of an expected column with its nearest."""
    return np.abs(found.T.conj() @ (expected / np.linalg.norm(expected, axis=0))).max(0).min()


@pytest.mark.parametrize("shrink", [True, False])
def test_exact_blocks_are_recovered_in_normal_form(dtype, shrink, rng):
    blocks, factors = planted(rng, dtype)
    model = CoupledCPD(3, shrink=shrink).fit(blocks, MODES)
    assert max(errors(model, blocks)) < (1e-4 if np.finfo(dtype).bits == 32 else 1e-7)
    assert model.dtype == dtype
    assert list(model.factors) == ["subject", "gene", "time", "assay"]
    for found, expected in zip(model.factors.values(), factors, strict=True):
        assert match(found, expected) > 0.9999  # The table alone would leave its factor free to turn.
        assert np.allclose(np.linalg.norm(found, axis=0), 1)
    assert model.weights.min() > 0


def test_components_may_belong_to_one_block(rng):
    clean, _ = planted(rng, weights=((1, 1, 0), (1, 0, 1)))
    model = CoupledCPD(3).fit([with_noise(rng, block, 0.05) for block in clean], MODES)
    assert max(errors(model, clean)) < 0.04
    assert np.count_nonzero(model.weights[0] > 0.05 * model.weights[0].max()) == 2


@pytest.mark.parametrize("shrink", [True, False])
def test_units_do_not_matter(shrink, rng):
    x, y = (with_noise(rng, block, 0.3) for block in planted(rng)[0])
    solver = CoupledCPD(3, shrink=shrink)
    expected, model = solver.fit([x, y], MODES), solver.fit([x * 3e-200, y * 7e150], MODES)
    assert relative(model.factors["subject"], expected.factors["subject"]) < 1e-3
    assert model.relative_error == pytest.approx(
        np.sqrt(np.mean(np.square(errors(expected, [x, y])))), rel=1e-4
    )


def test_block_weights_multiply_the_squared_errors(rng):
    """Matrices side by side, so weighted, have the SVD as their best model."""
    x, y = normal(rng, (12, 5)), 1000 * normal(rng, (12, 6))
    model = CoupledCPD(2, tol=1e-13).fit([x, y], [("i", "j"), ("i", "k")], block_weights=[4e6, 9])
    values = np.linalg.svd(np.hstack([2000 * x, 3 * y]), compute_uv=False)
    assert model.relative_error == pytest.approx(
        np.linalg.norm(values[2:]) / np.linalg.norm(values), rel=1e-9
    )
    assert model.objective == pytest.approx(model.relative_error)
    assert [block.relative_error for block in model.blocks] == pytest.approx(errors(model, [x, y]))


@pytest.mark.parametrize(("noises", "helped"), [((0.1, 1.5), 1), ((2.5, 0.05), 0)])
def test_a_clean_block_helps_a_noisy_one_and_loses_little(noises, helped, rng):
    clean, _ = planted(rng, sizes=(40, 10, 8, 12))
    blocks = [with_noise(rng, block, noise) for block, noise in zip(clean, noises, strict=True)]
    masks = [rng.random(block.shape) < 0.6 for block in blocks]
    model = CoupledCPD(3, starts=2).fit(blocks, MODES, mask=masks)
    for k, (block, seen) in enumerate(zip(blocks, masks, strict=True)):
        own, alone = (
            relative(each.to_dense()[~seen], clean[k][~seen])
            for each in (model.blocks[k], CPD(3, starts=1).fit(block, seen))
        )
        assert own < (0.9 if k == helped else 1.2) * alone
        assert model.blocks[k].shrinkage.noise == pytest.approx(np.std(block - clean[k]), rel=0.25)


def test_a_large_block_with_much_structure_leaves_room_for_a_small_one(rng):
    """The tensor alone could use every component, and the table shares none with it."""
    clean, _ = planted(rng, sizes=(40, 30, 30, 10), weights=([1] * 8 + [0], [0] * 8 + [1]))
    model = CoupledCPD(3).fit([with_noise(rng, block, 0.3) for block in clean], MODES)
    found = errors(model, clean)
    assert found[0] < 0.9
    assert found[1] < 0.2


def test_a_table_that_could_be_fitted_exactly_does_not_take_over(rng):
    clean, factors = planted(rng, sizes=(30, 6, 5, 3))
    model = CoupledCPD(3).fit([with_noise(rng, block, 0.3) for block in clean], MODES)
    assert match(model.factors["subject"], factors[0]) > 0.97
    assert model.blocks[1].relative_error > 0.1


@pytest.mark.parametrize("names", [("i", "i"), ("i", "k", "i"), ("i", "i", "i")], ids="".join)
@pytest.mark.parametrize("has_gaps", [False, True])
def test_a_name_used_twice_makes_the_model_symmetric(names, has_gaps, rng):
    factors = {"i": normal(rng, (15, 3)), "k": normal(rng, (6, 3))}
    clean = cp_dense(np.array([1, -1, 0.7]), [factors[name] for name in names])
    x, seen = with_noise(rng, clean, 0.05), rng.random(clean.shape) < (0.7 if has_gaps else 1)
    model = CoupledCPD(3).fit([x], [names], mask=[seen])
    (found,) = model.to_dense()
    assert np.allclose(found, found.swapaxes(0, -1))
    assert relative(found, clean) < 0.04
    assert model.blocks[0].dims[-1] == f"i_{len(names) - 1}"


def test_a_chain_of_three_blocks(rng):
    a, b, c, d, e, f = (normal(rng, (size, 2)) for size in (9, 8, 7, 6, 5, 10))
    blocks = [a @ b.T, cp_dense(np.ones(2), [c, b, d, e]), e @ f.T]
    model = CoupledCPD(2).fit(blocks, [tuple("ab"), tuple("cbde"), tuple("ef")])
    assert max(errors(model, blocks)) < 1e-7
    assert min(match(model.factors["a"], a), match(model.factors["f"], f)) > 0.9999


def test_constraints_and_penalties_go_by_name(rng):
    peaks = np.exp(-((np.arange(30)[:, None] - [10, 18]) ** 2) / 20)
    a, b, d = (rng.random((size, 2)) for size in (12, 6, 5))
    clean = [cp_dense(np.ones(2), [a, b, peaks]), a @ d.T]
    blocks = [with_noise(rng, block, 0.3) for block in clean]
    plain = CoupledCPD(2, nonnegative=True).fit(blocks, MODES)
    assert min(part.min() for part in (plain.weights, *plain.factors.values())) >= 0
    smooth = CoupledCPD(2, nonnegative=["subject", "gene"], penalties={"time": penalties.Smooth()}).fit(
        blocks, MODES
    )
    assert match(smooth.factors["time"], peaks) > match(plain.factors["time"], peaks)
    assert (smooth.blocks[0].nonnegative, smooth.blocks[1].nonnegative) == ((0, 1), (0,))
    single = CoupledCPD(2, nonnegative="subject", penalties={"time": penalties.Unimodal()}).fit(blocks, MODES)
    for column in single.factors["time"].T:
        steps, top = np.diff(column), column.argmax()
        assert steps[:top].min() >= 0 >= steps[top:].max()
    assert errors(single, clean)[0] < 0.1


def observations(loss, rng):
    """A tensor's mean and a draw of it under this loss, and its first factor."""
    factors = [rng.random((size, 2)) ** 2 + 0.05 for size in (30, 12, 10)]
    mean = cp_dense(np.full(2, 4.0 if loss == "rare counts" else 60.0), factors)
    if loss == "bernoulli":
        factors[1] = normal(rng, (12, 2))
        mean = 1 / (1 + np.exp(-cp_dense(np.full(2, 8.0), factors)))
        return mean, rng.random(mean.shape) < mean, factors[0]
    if loss == "huber":
        return mean, with_noise(rng, mean, 0.05) + 300 * (rng.random(mean.shape) < 0.03), factors[0]
    if loss == "gamma":
        return mean, mean * rng.gamma(20, 1 / 20, mean.shape), factors[0]
    return mean, coo_array(rng.poisson(mean)), factors[0]


@pytest.mark.parametrize("shrink", [True, False])
@pytest.mark.parametrize("kind", ["poisson", "rare counts", "bernoulli", "gamma", "huber"])
def test_each_block_has_its_own_loss(kind, shrink, rng):
    mean, x, subjects = observations(kind, rng)
    table, loss = 1e4 * subjects @ normal(rng, (2, 8)), "poisson" if kind == "rare counts" else kind
    solver = CoupledCPD(2, loss=[loss, "squares"], shrink=shrink, starts=2)
    model = solver.fit([x, with_noise(rng, table, 0.1)], MODES)
    alone = relative(CPD(2, loss=loss, shrink=shrink, starts=2).fit(x).to_dense(), mean)
    found = errors(model, [mean, table])
    assert found[0] < (1.1 if shrink else 3) * alone
    assert found[1] < 0.08
    assert [block.loss for block in model.blocks] == [loss, "squares"]
    dense = x.toarray() if hasattr(x, "nnz") else x.astype(float)
    assert model.blocks[0].relative_error == pytest.approx(relative(model.to_dense()[0], dense), rel=1e-6)


def test_blocks_of_any_storage_give_one_model(tmp_path, block_bytes, sizes, rng):
    x, y = (with_noise(rng, block, 0.2) for block in planted(rng)[0])
    seen, solver = rng.random(y.shape) < 0.8, CoupledCPD(3, starts=1, tol=1e-7)
    expected = solver.fit([x, y], MODES, mask=[None, seen]).to_dense()
    np.save(tmp_path / "x.npy", x)
    block_bytes(x.nbytes // 2)
    entries = Observed(coo_array((y[seen], seen.nonzero()), shape=y.shape))
    sizes(ROW_GRAM_ENTRIES=60)  # Factors are solved a few rows at a time.
    for first in coo_array(x), np.load(tmp_path / "x.npy", mmap_mode="r"):
        assert max(errors(solver.fit([first, entries], MODES), expected)) < 1e-3


@pytest.mark.filterwarnings("ignore::hosvd.ConvergenceWarning")
@pytest.mark.parametrize("loss", ["squares", "poisson"])
def test_a_huge_sparse_block_is_not_made_dense(loss, rng):
    x = coo_array((np.ones(500), tuple(rng.integers(5000, size=(3, 500)))), shape=(5000,) * 3)
    y = np.outer(rng.random(5000), [1, 2, 3])
    model = CoupledCPD(2, loss=[loss, "squares"], starts=2, max_iter=10).fit([x, y], MODES)
    assert model.blocks[1].relative_error < 0.05


def test_a_block_of_zeros_does_no_harm(rng):
    (x, y), _ = planted(rng)
    assert max(errors(CoupledCPD(3).fit([x, 0 * y], MODES), [x, 0 * y])) < 1e-7


def test_a_checkpoint_is_taken_up_only_for_the_same_coupling(tmp_path, rng):
    blocks = [with_noise(rng, block, 0.3) for block in planted(rng, sizes=(8, 8, 6, 5))[0]]
    whole = CoupledCPD(3, starts=2).fit(blocks, MODES)
    solver = CoupledCPD(3, starts=2, checkpoint=tmp_path / "fit.npz")
    dataclasses.replace(solver, callback=lambda iteration, _: iteration == 4).fit(blocks, MODES)
    with pytest.raises(ValueError, match="other data"):
        solver.fit(blocks, [MODES[0], ("gene", "assay")])
    assert max(errors(solver.fit(blocks, MODES), whole.to_dense())) < 1e-3
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"nonnegative": "day"}, {}, "nonnegative must be one of the names"),
        ({"nonnegative": [0]}, {}, "nonnegative must be one of the names"),
        ({"penalties": {"day": penalties.Smooth()}}, {}, "penalties must be one of the names"),
        ({"loss": ["squares"]}, {}, "each of the 2 blocks"),
        ({"loss": ["squares", "poisson"]}, {}, "block 1 has"),
        ({}, {"block_weights": [1]}, "each of the 2 blocks"),
        ({}, {"block_weights": [1, 0]}, "positive"),
        ({}, {"block_weights": [1, np.nan]}, "block_weights"),
        ({}, {"mask": np.ones((2, 2), bool)}, "mask must be a list"),
        ({}, {"mask": [None, np.zeros((20, 7), bool)]}, "nothing of block 1"),
    ],
)
def test_bad_options_are_refused_by_name(options, arguments, message, rng):
    with pytest.raises(ValueError, match=message):
        CoupledCPD(2, **options).fit(planted(rng)[0], MODES, **arguments)


def test_the_studies_of_one_tensor_refuse_it_by_name(rng):
    blocks, solver = planted(rng)[0], CoupledCPD(1, starts=1)
    model = solver.fit(blocks, MODES)
    for study, subject in (hosvd.split_half, solver), (hosvd.bootstrap, solver), (hosvd.influence, model):
        with pytest.raises(TypeError, match=r"must be a CP.*Coupled"):
            study(subject, blocks[0])
    assert hosvd.influence(model.blocks[0], blocks[0]).leverage.sum() == pytest.approx(1)


@pytest.mark.parametrize("noise", [0, 0.02])
@pytest.mark.parametrize("seed", range(3))
def test_spare_components_of_an_exact_block_do_not_spoil_subjects_that_it_lacks(seed, noise, tmp_path):
    rng = np.random.default_rng(seed)
    subjects, *others, loadings = (rng.exponential(size=(size, 2)) for size in (20, 9, 8, 7))
    x, table = np.einsum("ir,jr,kr->ijk", subjects, *others), subjects @ loadings.T
    table += noise * table.std() * rng.standard_normal(table.shape)
    seen = (rng.random(x.shape) < 0.6) & (np.arange(20) % 5 > 0)[:, None, None]
    model = hosvd.CoupledCPD(4).fit([x, table], [("s", "a", "b"), ("s", "c")], mask=[seen, None])
    model.save(tmp_path / "model.npz")
    block = hosvd.load(tmp_path / "model.npz").blocks[0]
    assert block.rank == 4
    assert np.count_nonzero(block.weights) == 2
    assert np.abs(block.to_dense() - x)[::5].max() < (1e-8 + 10 * noise) * x.max()
    assert np.isfinite(block.project(x[:2], 0)).all()


def test_a_nonnegative_fit_drops_its_spare_components_too():
    rng = np.random.default_rng(1)
    factors = [rng.exponential(size=(size, 2)) for size in (20, 9, 8)]
    x, table = cp_dense(np.ones(2), factors), factors[0] @ rng.random((2, 7))
    seen = (rng.random(x.shape) < 0.6) & (np.arange(20) % 5 > 0)[:, None, None]
    model = CoupledCPD(4, nonnegative=True).fit([x, table], [("s", "a", "b"), ("s", "c")], mask=[seen, None])
    assert relative(model.to_dense()[0], x) < 1e-6


@pytest.mark.parametrize("seed", [3, 8])
def test_a_small_noisy_table_is_no_reason_to_drop_a_component(seed):
    rng = np.random.default_rng(seed)
    a, b, c, d, e = (rng.standard_normal((size, 3)) for size in (20, 9, 8, 6, 1))
    clean = cp_dense(np.array([1, 1, 0.2]), [a, b, c])
    blocks = [clean + 0.3 * rng.standard_normal(clean.shape), a[:, :2] @ d[:, :2].T]
    blocks.append(a @ e.T + 2 * rng.standard_normal((20, 1)))
    model = CoupledCPD(3).fit(blocks, [("i", "j", "k"), ("i", "l"), ("i", "m")])
    assert np.all(model.blocks[0].weights)
    assert model.blocks[1].relative_error < 0.01
