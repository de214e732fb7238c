"""The rules that every solver keeps: for a dense array in memory, and then for every other kind of data."""

import dataclasses
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import pyttb
from oracles import cp_dense, layouts, normal, random_cp, relative, tolerance
from scipy.sparse import coo_array

from hosvd import CP, CPD, HOOI, HOSVD, PARAFAC2, ConvergenceWarning, CoupledCPD, NonnegativeTucker, Observed


class OneBlock(CoupledCPD):
    """The coupled solver for a lone tensor, with the interface of the other solvers."""

    def fit(self, x, mask=None, *, entry_weights=None):
        names = tuple("ijklmn"[: len(x.shape if hasattr(x, "shape") else np.array(x, object).shape)])
        model = super().fit([x], [names], mask=[mask], entry_weights=[entry_weights])
        return dataclasses.replace(model.blocks[0], history=model.history, objective=model.objective)


class EqualSlices(PARAFAC2):
    """PARAFAC2 of a tensor of three modes, as a CP model that has a component for each slice and profile."""

    def fit(self, x, mask=None, *, entry_weights=None):
        model = super().fit(x, mask, entry_weights=entry_weights)
        amounts, profiles, loadings = model.factors
        slices = np.eye(len(amounts), dtype=model.dtype).repeat(model.rank, 1)
        factors = slices, np.hstack(profiles), np.tile(loadings, len(amounts))
        record = {name: getattr(model, name) for name in ("relative_error", "converged", "history")}
        return CP((amounts * model.weights).ravel(), factors, **record)


NOISY = random_cp(np.random.default_rng(0), (9, 8, 7), 2, noise=0.05)[0]
SOLVERS = {
    "hosvd": HOSVD(2),
    "sequential": HOSVD(2, sequential=True),
    "hooi": HOOI(2),
    "cpd": CPD(2),
    "als": CPD(2, method="als"),
    "parafac2": EqualSlices(2),
    "nonnegative": NonnegativeTucker(2),
    "coupled": OneBlock(2),
}
ITERATIVE = [name for name in SOLVERS if hasattr(SOLVERS[name], "tol")]


def exact(solver, rng, dtype=float):
    """A tensor that the solver can fit exactly. For a non-negative one or PARAFAC2, it is real whatever the `dtype`."""
    dtype = np.finfo(dtype).dtype if isinstance(solver, PARAFAC2) else dtype
    if not isinstance(solver, NonnegativeTucker):
        return random_cp(rng, (9, 8, 7), 2, dtype)[0]
    return cp_dense(np.ones(2), [rng.random((size, 2)) ** 2 for size in (9, 8, 7)]).astype(
        np.finfo(dtype).dtype
    )


@pytest.fixture(autouse=True)
def _rules_that_parafac2_does_not_keep(request):
    """It takes other shapes and containers, which its own tests cover, and holds a profile for every row."""
    given = getattr(getattr(request.node, "callspec", None), "params", {})
    if "parafac2" not in request.node.name:
        return
    shape = given.get("shape", getattr(given.get("x"), "shape", (2, 2, 2)))
    is_about_memory = any(word in request.node.name for word in ("memory", "copied", "scattered"))
    if len(shape) != 3 or shape[1] == 1 or isinstance(given.get("x"), list | dict) or is_about_memory:
        pytest.skip("not a rule of PARAFAC2")


@pytest.fixture(params=SOLVERS)
def solver(request):
    return SOLVERS[request.param]


@pytest.fixture(params=ITERATIVE)
def iterative(request):
    return SOLVERS[request.param]


def test_floating_types_are_kept_on_every_instruction_set(solver, dtype, isa, rng):
    x = exact(solver, rng, dtype)
    model = solver.fit(x)
    assert {model.to_dense().dtype, *(factor.dtype for factor in model.factors)} == {x.dtype}
    assert max(relative(model.to_dense(), x), model.relative_error) < tolerance(dtype, 1000)


@pytest.mark.parametrize(
    ("given", "used"),
    [("?", "f8"), ("u1", "f8"), ("i8", "f8"), ("f2", "f4"), (">f4", "f4"), ("g", "f8"), ("O", "f8")],
)
def test_other_types_are_converted(solver, given, used):
    model = solver.fit(np.ones((4, 3, 2), given))
    assert model.dtype == used
    assert relative(model.to_dense(), np.ones((4, 3, 2))) < tolerance(used, 1000)


def test_any_layout_or_container_gives_the_same_model_and_is_not_changed(solver):
    expected = solver.fit(NOISY).to_dense()
    unaligned = np.frombuffer(b"\0" + NOISY.tobytes(), offset=1).reshape(NOISY.shape)
    for x in *layouts(NOISY.copy()), unaligned, NOISY.tolist(), np.ma.array(NOISY):
        assert relative(solver.fit(x).to_dense(), expected) < 1e-6
        assert np.array_equal(x, NOISY)
    assert relative(solver.fit(pyttb.tensor(NOISY)).to_dense(), expected) < 1e-6


@pytest.mark.parametrize(
    ("kind", "scale"), [("f8", 1e-305), ("f8", 1e-200), ("c16", 1e300), ("f4", 1e-34), ("f4", 1e35)]
)
def test_scale_changes_nothing(solver, kind, scale):
    kind = np.finfo(kind).dtype if isinstance(solver, NonnegativeTucker | PARAFAC2) else kind
    model, expected = solver.fit((NOISY * scale).astype(kind)), solver.fit(NOISY.astype(kind))
    assert relative(model.to_dense() / scale, expected.to_dense()) < 1e-3
    assert model.relative_error == pytest.approx(expected.relative_error, rel=1e-4)


@pytest.mark.parametrize("shape", [(4, 3, 2), (1, 1), (5, 1, 1), (1, 6, 1, 4)])
@pytest.mark.parametrize("value", [0.0, -3.0])
def test_constant_tensors(solver, shape, value):
    value = abs(value) if isinstance(solver, NonnegativeTucker) else value
    model = solver.fit(np.full(shape, value))
    assert relative(model.to_dense(), np.full(shape, value)) < 1e-12
    assert model.relative_error <= (1e-12 if value else 0)
    assert all(np.allclose(np.linalg.norm(factor, axis=0), 1) for factor in model.factors)


def test_the_same_threads_give_the_same_bits_and_others_the_same_model(solver, rng):
    x = random_cp(rng, (70, 60, 50), 2, noise=0.1)[0]
    one, three, again = (dataclasses.replace(solver, threads=threads).fit(x) for threads in (1, 3, 3))
    assert all(map(np.array_equal, [three[0], *three[1]], [again[0], *again[1]]))
    assert relative(one.to_dense(), three.to_dense()) < 1e-6


@pytest.mark.parametrize("order", ["C", "F"])
def test_the_tensor_is_never_copied(solver, order, rng):
    x = np.asarray(random_cp(rng, (150, 140, 130), 2)[0], order=order)
    tracemalloc.start()
    dataclasses.replace(solver, threads=1).fit(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 3


def test_a_thin_tensor_takes_little_memory(solver, rng):
    x = random_cp(rng, (30_000, 3, 2), 2, noise=0.01)[0]
    tracemalloc.start()
    solver.fit(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8e6


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (3.0, "at least 2 modes"),
        (np.ones(4), "at least 2 modes"),
        (np.ones((3, 0, 2)), "empty"),
        (None, "(x|block 0) must be an array of numbers"),
        ("data.npy", "hosvd.read_tensor"),
        ({"x": np.ones((2, 2))}, "pass one array"),
        ([[1, 2], [3]], "rectangular"),
        (np.zeros((2, 2), "M8[s]"), "real or complex numbers"),
        (np.asfortranarray([[[1, 1], [1, np.nan]], [[np.inf, 1], [1, 1]]]), r"NaN at index \(0, 1, 1\)"),
        (np.array([[1, complex(0, -np.inf)]]), r"infinity at index \(0, 1\)"),
        (np.full((3, 3), 3e38, "f4"), "overflows float32"),
    ],
)
def test_bad_data(solver, x, message):
    with pytest.raises((ValueError, TypeError), match=message):
        solver.fit(x)


@pytest.mark.parametrize(
    "option",
    [
        {"threads": 0},
        {"threads": 1.5},
        {"threads": 10**6},
        {"progress": "yes"},
        {"max_iter": 0},
        {"tol": -1},
        {"callback": 3},
    ],
    ids=str,
)
def test_bad_options_are_refused_by_name(iterative, option):
    with pytest.raises((ValueError, TypeError), match=next(iter(option))):
        dataclasses.replace(iterative, **option)


def test_solvers_are_immutable_and_take_one_positional_option(solver):
    with pytest.raises(AttributeError):
        solver.rank = 3
    with pytest.raises(TypeError, match="positional"):
        type(solver)(2, 3)


def test_a_bar_is_shown_only_on_request(solver, capsys):
    solver.fit(NOISY)
    assert capsys.readouterr() == ("", "")
    dataclasses.replace(solver, progress=True).fit(NOISY)
    assert f"{type(solver).__name__}:" in capsys.readouterr().err


@pytest.mark.parametrize("x", [NOISY, np.ones((3, 3, 3))], ids=["noisy", "exact"])
def test_tol_zero_runs_every_sweep_and_warns_at_the_callers_line(iterative, x):
    calls = []
    solver = dataclasses.replace(iterative, max_iter=7, tol=0, callback=lambda *call: calls.append(call))
    with pytest.warns(ConvergenceWarning, match="max_iter=7") as caught:
        model = solver.fit(x)
    assert caught[0].filename == __file__
    assert (model.n_iter, model.converged) == (7, False)
    assert [iteration for iteration, _ in calls] == list(range(1, 8))
    assert [error for _, error in calls] == pytest.approx(list(model.history), abs=1e-9)
    assert model.history[-1] == model.relative_error


@pytest.mark.parametrize(("shape", "count"), [((30,) * 4, 45), ((3000,) * 3, 3000)], ids=["dense", "sparse"])
def test_scattered_entries_do_not_leave_the_fit_at_zero(iterative, shape, count, rng):
    x = coo_array((np.ones(count), tuple(rng.integers(shape[0], size=(len(shape), count)))), shape=shape)
    model = dataclasses.replace(iterative, tol=1e-6).fit(x.toarray() if count < 100 else x)
    assert count * (1 - model.relative_error**2) > 1.99  # two components explain two entries at least


def test_a_callback_can_stop_the_fit(iterative):
    model = dataclasses.replace(iterative, tol=0, callback=lambda iteration, _: iteration == 3).fit(NOISY)
    assert (model.n_iter, model.converged) == (3, False)


def test_hidden_values_play_no_part(iterative, rng):
    seen, iterative = rng.random(NOISY.shape) < 0.7, dataclasses.replace(iterative, starts=1)
    model = iterative.fit(NOISY, mask=seen)
    assert model.relative_error == pytest.approx(relative(model.to_dense() * seen, NOISY * seen), rel=1e-8)
    half = np.arange(9)[:, None, None] < 4
    for x, mask in [
        (np.where(seen, NOISY, np.nan), seen.astype(int)),
        (np.ma.array(np.where(seen, NOISY, 1e300), mask=~seen), None),
        (np.ma.array(np.where(seen, NOISY, np.inf), mask=~seen & half), seen | half),
    ]:
        assert np.array_equal(iterative.fit(x, mask=mask).to_dense(), model.to_dense())


def test_a_slice_that_is_wholly_hidden(iterative, rng):
    x = exact(iterative, rng)
    seen = np.broadcast_to(np.arange(7) != 2, x.shape)
    model = iterative.fit(x, mask=seen)
    assert relative(model.to_dense()[seen], x[seen]) < 1e-7
    assert np.abs(model.to_dense()).max() < 10 * np.abs(x).max()


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (np.ones((2, 2), bool), "mask has shape"),
        (np.full((2, 2, 2), 0.5), "only True"),
        (np.zeros((2, 2, 2)), "hides all"),
    ],
)
def test_bad_masks(iterative, mask, message, rng):
    with pytest.raises(ValueError, match=message):
        iterative.fit(normal(rng, (2, 2, 2)), mask=mask)


def test_solvers_that_hold_arrays_compare_by_value():
    factors = [np.ones((3, 2))] * 3
    for options in {"init": (None, factors)}, {"fixed": {1: factors[0]}}:
        assert CPD(2, **options) == CPD(2, **options) != CPD(2)
        assert len({CPD(2, **options), CPD(2, **options)}) == 1
    assert CPD(2, fixed={1: factors[0]}) != CPD(2, fixed={1: 2 * factors[0]})
    assert HOSVD(2) == HOSVD(2) != HOOI(2)


@pytest.mark.parametrize("form", [np.asarray, coo_array])
@pytest.mark.parametrize("kind", [HOOI, CPD])
def test_saddles_of_symmetric_and_one_hot_tensors_are_left(kind, form):
    for qubits in 3, 6, 13:
        w_state = (np.indices((2,) * qubits).sum(0) == 1) * 1.0
        overlap = 1 - kind(1).fit(form(w_state)).relative_error ** 2
        assert overlap == pytest.approx((1 - 1 / qubits) ** (qubits - 1), abs=1e-5)
    for size in 4, 5, 7:
        latin_square = np.eye(size)[np.add.outer(range(size), range(size)) % size]
        assert kind(1).fit(form(latin_square)).relative_error == pytest.approx(
            np.sqrt(1 - 1 / size), abs=1e-5
        )


def test_in_single_precision_the_best_iterate_is_kept(iterative, rng):
    x = random_cp(rng, (20, 18, 16), 4, "f4", noise=0.01, cosine=0.9)[0]
    errors = []
    with pytest.warns(ConvergenceWarning):
        model = dataclasses.replace(
            iterative, rank=4, tol=0, max_iter=300, callback=lambda _, e: errors.append(e)
        ).fit(x)
    assert relative(model.to_dense(), x) <= min(errors) * (1 + 1e-4)


GAPPED = ["masked", "masked on disk", "observed"]
PAIRS = [
    (name, kind)
    for name in SOLVERS
    for kind in ("sparse", "on disk")
    if (name, kind) != ("sequential", "sparse")
]
PAIRS += [(name, kind) for name in ITERATIVE for kind in GAPPED]


@dataclasses.dataclass
class Case:
    """A solver and a kind of data. Methods take a dense array, and hand it to the solver as that kind."""

    solver: object
    kind: str
    folder: Path

    def seen(self, x):
        return np.arange(x.size).reshape(x.shape) % 11 % 4 < (3 if self.kind in GAPPED else 4)

    def fit(self, x, **options):
        """Also checks that the input is left as it was."""
        seen = self.seen(x)
        values = np.where(seen, x, np.nan).astype(x.dtype) if "masked" in self.kind and not seen.all() else x
        data, mask = values, [seen] if "masked" in self.kind else []
        if "on disk" in self.kind:
            path = self.folder / f"{len(list(self.folder.iterdir()))}.npy"
            np.save(path, values)
            data = values = np.load(path, mmap_mode="r+")
        elif self.kind != "masked":
            # The entries come last to first, so that sorting them in place would show.
            entries = coo_array((x[seen][::-1], [at[::-1] for at in seen.nonzero()]), shape=x.shape)
            data, values = Observed(entries) if self.kind == "observed" else entries, entries.data
        before = np.array(values)
        model = dataclasses.replace(self.solver, **options).fit(data, *mask)
        np.testing.assert_array_equal(values, before)
        return model


@pytest.fixture(params=PAIRS, ids="-".join)
def case(request, tmp_path, block_bytes):
    name, kind = request.param
    block_bytes(7000 if kind in GAPPED else 1000)
    has_one_start = name in ("cpd", "coupled") or kind in GAPPED
    return Case(
        dataclasses.replace(SOLVERS[name], starts=1) if has_one_start else SOLVERS[name], kind, tmp_path
    )


def types_for(name, kind, turn):
    """Gaps take longer, so their kinds take turns at being real in one precision and complex in the other."""
    if name in ("nonnegative", "parafac2"):
        return "f4", "f8"
    return [("f4", "c16"), ("f8", "c8")][turn % 2] if kind in GAPPED else ("f4", "f8", "c8", "c16")


@pytest.mark.parametrize(
    ("case", "dtype"),
    [
        pytest.param(pair, dtype, id="-".join([*pair, dtype]))
        for turn, pair in enumerate(PAIRS)
        for dtype in types_for(*pair, turn)
    ],
    indirect=["case"],
)
def test_any_data_keeps_its_type_and_exact_data_is_recovered(case, dtype, rng):
    x = exact(case.solver, rng, dtype)
    model = case.fit(x)
    assert {model.to_dense().dtype, *(factor.dtype for factor in model.factors)} == {x.dtype}
    assert max(relative(model.to_dense(), x), model.relative_error) < max(1e-7, tolerance(dtype, 1000))


def test_any_data_gives_the_model_of_the_array_and_its_true_error(case):
    model, seen = case.fit(NOISY), case.seen(NOISY)
    expected = case.solver.fit(NOISY, *([seen] if case.kind in GAPPED else []))
    assert relative(model.to_dense(), expected.to_dense()) < 1e-3
    assert model.relative_error == pytest.approx(relative(model.to_dense() * seen, NOISY * seen), rel=1e-6)
    assert model.converged


def test_any_data_may_have_any_scale_and_repeats_its_bits(case):
    if case.kind in GAPPED:
        case.solver = dataclasses.replace(case.solver, tol=1e-3)
    expected = case.fit(NOISY).to_dense()
    assert np.array_equal(case.fit(NOISY).to_dense(), expected)
    for scale in 1e-200, 1e200:
        assert relative(case.fit(NOISY * scale, threads=1).to_dense() / scale, expected) < 1e-3


@pytest.mark.parametrize("shape", [(9, 8, 7), (1, 1), (5, 1, 1)])
@pytest.mark.parametrize("value", [0, -3])
def test_any_data_may_be_constant(case, shape, value):
    x = np.full(shape, float(abs(value) if isinstance(case.solver, NonnegativeTucker) else value))
    model, seen = case.fit(x), case.seen(x)
    assert max(relative(model.to_dense()[seen], x[seen]), model.relative_error) < 1e-7


def test_any_data_names_its_first_nan(case):
    x = NOISY.copy()
    x[7, 2, 3] = np.nan
    assert case.seen(x)[7, 2, 3]
    with pytest.raises(ValueError, match=r"NaN at index \(7, 2, 3\)"):
        case.fit(x)


@pytest.mark.parametrize(
    "case", [pair for pair in PAIRS if hasattr(SOLVERS[pair[0]], "tol")], indirect=True, ids="-".join
)
def test_any_data_counts_its_sweeps(case):
    calls = []
    with pytest.warns(ConvergenceWarning, match="max_iter=7") as caught:
        model = case.fit(NOISY, max_iter=7, tol=0, callback=lambda sweep, _: calls.append(sweep))
    assert caught[0].filename == __file__
    assert (calls, model.n_iter, model.converged) == (list(range(1, 8)), 7, False)
    assert model.history[-1] == model.relative_error
