"""Fits stay right where a step inside them rounds or guesses otherwise, which no input can bring about here."""

import numpy as np
import pytest
import wire
from oracles import normal, random_cp, relative, tucker_dense
from scipy.sparse import coo_array

from hosvd import HOSVD, DistributedCPD, DistributedHOSVD
from hosvd._linalg import krylov, sketch
from hosvd._objectives import alternating

pytestmark = pytest.mark.filterwarnings("ignore::hosvd.ConvergenceWarning")


def test_processes_that_round_differently_stay_in_step(monkeypatch, rng):
    def normalised(*arguments, exact=alternating.normalised):
        lengths, columns = exact(*arguments)
        return lengths * (1 + 4e-16 * np.random.default_rng().standard_normal(len(lengths))), columns

    monkeypatch.setattr(alternating, "normalised", normalised)
    x = random_cp(rng, (8, 9, 10), 2)[0]  # exact, so that decisions near the end hang on the last bits
    for mask in None, rng.random(x.shape) < 0.8:
        models, _ = wire.run(3, lambda _, mask=mask: DistributedCPD(2, starts=2).fit(x, mask))
        assert all(np.array_equal(model.to_dense(), models[0].to_dense()) for model in models)
        assert relative(models[0].to_dense(), x) < 1e-6


@pytest.mark.parametrize("fall", [0.8, 0.02])
def test_processes_that_share_a_krylov_basis_may_solve_differently(fall, monkeypatch, rng):
    """Another processor may give eigenvectors other signs. The steep fall makes the small values be measured again."""
    exact = krylov.eigenpairs

    def eigenpairs(*arguments):
        values, vectors = exact(*arguments)
        return values, vectors * np.random.default_rng().choice([-1, 1], vectors.shape[1])

    monkeypatch.setattr(krylov, "eigenpairs", eigenpairs)
    factors = [normal(rng, (size, 6)) * (rng.random((size, 6)) < 0.3) for size in (300, 12, 10)]
    x = coo_array(np.einsum("r,ir,jr,kr->ijk", fall ** np.arange(6), *factors))
    (model, *_), _ = wire.run(3, lambda _: DistributedHOSVD(4).fit(x))
    expected = np.linalg.svd(x.toarray().reshape(300, -1), compute_uv=False)[:4]
    np.testing.assert_allclose(model.singular_values[0], expected, atol=1e-7 * expected[0])
    assert model.relative_error == pytest.approx(HOSVD(4).fit(x.toarray()).relative_error, abs=1e-7)


def test_a_sketch_that_misses_max_error_is_replaced(monkeypatch, rng):
    monkeypatch.setattr(sketch, "rank_for_tail", lambda *_: 2)
    bases = [np.linalg.qr(normal(rng, (size, 40))).Q / np.arange(1, 41) for size in (48, 50, 46)]
    x = tucker_dense(normal(rng, (40,) * 3), bases)
    assert relative(HOSVD(max_error=0.2, sequential=True, method="sketch").fit(x).to_dense(), x) <= 0.2
