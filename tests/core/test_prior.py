import numpy as np
import pytest
from oracles import normal

from hosvd._objectives.prior import learnt_rows
from hosvd._runtime.threads import thread_scope


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize(("size", "level"), [(7, 0), (3000, 0), (3000, 1e6)])
def test_rows_get_their_most_likely_prior_on_any_number_of_threads(size, level, dtype, rng):
    rank, totals = 4, np.arange(size) % 3 * 1.0
    rows, variances = level + normal(rng, (size, rank), np.dtype(dtype)), rng.random((size, rank))
    with thread_scope(3):
        found = learnt_rows(rows, variances, totals)
    with thread_scope(1):
        assert np.array_equal(learnt_rows(rows, variances, totals).rows, found.rows)

    seen, count = totals > 0, np.count_nonzero(totals)
    lengths = np.sqrt((np.abs(rows) ** 2 + variances)[seen].sum(0))
    rows, variances, pseudo = rows[seen] / lengths, variances[seen] / lengths**2, 1 + rank**2 / (4 * count)
    centred = rows - rows.mean(0)
    covariance = (centred.T.conj() @ centred + np.diag(variances.sum(0))) / (
        count + pseudo * (1 - np.eye(rank))
    )
    logs = np.linalg.slogdet(covariance)[1], np.log(covariance.diagonal().real).sum(), np.log(variances).sum()
    assert np.allclose(found.lengths, lengths)
    assert np.allclose(found.rows[seen], rows)
    assert np.allclose(found.rows[~seen], rows.mean(0))
    assert np.allclose(found.variances[seen], variances, atol=0)
    assert np.allclose(found.prior.covariance, covariance, atol=1e-8 * np.abs(covariance).max())
    assert found.divergence == pytest.approx(np.dot([count + pseudo, -pseudo, -1], logs) / 2, 1e-6)
