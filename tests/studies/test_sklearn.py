import subprocess
import sys

import numpy as np
import pytest
import xarray

import hosvd

pytest.importorskip("sklearn")

from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from hosvd.sklearn import TensorFeatures


@pytest.fixture
def study(rng):
    scores, *others = (rng.standard_normal((size, 2)) for size in (30, 7, 6))
    x = hosvd.CP([4.0, 1], [scores, *others]).to_dense() + 0.05 * rng.standard_normal((30, 7, 6))
    return x, scores[:, 1]


@pytest.mark.parametrize("solver", [hosvd.CPD(2), hosvd.HOOI(2)], ids=["cp", "tucker"])
def test_scores_do_not_depend_on_the_other_samples(study, solver):
    x, _ = study
    x[::2, 0, 0] = np.nan
    features = TensorFeatures(solver).fit(x[:20])
    scores = features.transform(x)
    np.testing.assert_allclose(features.transform(x[21:22]), scores[21:22])
    np.testing.assert_allclose(clone(features).fit_transform(x[:20]), scores[:20])


@pytest.mark.parametrize("unit", [1, 1e-200, 1e200])
def test_scores_are_those_of_a_pca(study, unit):
    x = unit * study[0].reshape(30, -1)
    left, values, _ = np.linalg.svd(x)
    np.testing.assert_allclose(
        abs(TensorFeatures(hosvd.HOSVD(2)).fit_transform(x)), abs(left[:, :2] * values[:2])
    )


def test_a_search_in_worker_processes(study):
    pipeline = make_pipeline(hosvd.Scaler(0), TensorFeatures(hosvd.CPD(1)), Ridge())
    grid = {"tensorfeatures__solver__rank": [1, 2], "scaler__scale": [None, 1]}
    search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2, error_score="raise").fit(*study)
    assert search.best_params_["tensorfeatures__solver__rank"] == 2
    assert search.best_score_ > 0.95
    assert pipeline[1].solver.rank == 1


def test_frames_and_labels(study):
    x = xarray.DataArray(study[0], {"id": range(100, 130), "a": list("pqrstuv"), "b": range(6)})
    pipeline = make_pipeline(hosvd.Scaler("id"), TensorFeatures(hosvd.CPD(2))).set_output(transform="pandas")
    frame = pipeline.fit_transform(x)
    assert list(frame) == ["tensorfeatures0", "tensorfeatures1"]
    np.testing.assert_allclose(pipeline.transform(x[:3, ::-1]), frame[:3])


def test_parameters(study):
    features = TensorFeatures(hosvd.CPD(1)).set_params(solver__rank=3, solver=hosvd.HOOI(2))
    assert features.solver == hosvd.HOOI(3)
    with pytest.raises(ValueError, match="Invalid parameter 'solver__size'"):
        features.set_params(solver__size=3)
    with pytest.raises(NotFittedError):
        features.transform(study[0])
    with pytest.raises(ValueError, match="samples along the first"):
        features.set_params(solver__rank=1).fit(study[0]).transform(study[0][0])
    with pytest.raises(TypeError, match="solver must be"):
        TensorFeatures(3).fit(study[0])
    with pytest.raises(ValueError, match="use HOOI"):
        TensorFeatures(hosvd.HOSVD(1)).fit([[1, 2], [3, np.nan]])


def test_scikit_learn_is_imported_on_first_use():
    code = "import sys, hosvd; assert 'sklearn' not in sys.modules; hosvd.sklearn.TensorFeatures"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_scaler_may_be_the_last_step(study):
    pipeline = make_pipeline(hosvd.Scaler(0, 1), TensorFeatures(hosvd.CPD(2)))
    with pytest.raises((NotFittedError, ValueError), match="fitted"):
        pipeline[:-1].transform(study[0])
    scaled = pipeline.fit(study[0])[:-1].transform(study[0])
    np.testing.assert_array_equal(scaled, hosvd.Scaler(0, 1).fit_transform(study[0]))
