"""Judging a model keeps labels, takes modes by name, and aligns by label."""

import numpy as np
import pandas as pd
import pytest
import xarray
from oracles import random_cp

import hosvd
from hosvd import CPD

AXES = {"sample": list("abcdefgh"), "emission": np.arange(300, 370, 10), "excitation": np.arange(250, 256)}
X = xarray.DataArray(random_cp(np.random.default_rng(0), (8, 7, 6), 2, noise=0.05)[0], AXES)
TURNED = X[::-1, ::-1].transpose("excitation", "sample", "emission")
CLEAR = X.emission > X.excitation + 52
MODEL = CPD(2).fit(X)


def test_a_scan_keeps_labels():
    scan = hosvd.rank_scan(X, [1], CLEAR, nonnegative=["emission"], starts=2, folds=1)
    assert scan.models[1].dims == X.dims
    assert scan.models[1].to_frame("emission").min().min() >= 0


def test_data_is_aligned_with_the_model():
    found = hosvd.influence(MODEL, TURNED.where(CLEAR), "sample", CLEAR)
    expected = np.sqrt(((X - MODEL.to_dense()) ** 2).where(CLEAR).mean(["emission", "excitation"]))
    assert found.residual.to_dict() == pytest.approx(expected.to_series().to_dict())
    assert found.leverage.index.tolist() == AXES["sample"]
    assert hosvd.core_consistency(MODEL, TURNED) == pytest.approx(hosvd.core_consistency(MODEL, X.values))
    with pytest.raises(ValueError, match="has labels"):
        hosvd.influence(tuple(MODEL), TURNED)


def test_models_are_aligned_with_each_other():
    assert hosvd.factor_match_score(MODEL, CPD(2).fit(TURNED)) == pytest.approx(1)
    fewer = CPD(2).fit(TURNED.sel(sample=list("hcab")))
    assert hosvd.factor_match_score(MODEL, fewer, skip="sample") > 0.98
    assert hosvd.factor_match_score(tuple(MODEL), MODEL, skip="sample") == pytest.approx(1)
    with pytest.raises(ValueError, match=r"lacks .* 'sample'"):
        hosvd.factor_match(MODEL, fewer)


def test_halves_keep_their_labels_and_groups_go_by_label():
    batches = pd.Series([1, 1, 1, 2, 2, 2, 2, 2], list("abcdefgh"))
    found = hosvd.split_half(CPD(2), TURNED, "sample", groups=batches)
    assert ["".join(model.labels["sample"]) for model in found.models] == ["hgfed", "cba"]
    with pytest.raises(ValueError, match="mode to split"):
        hosvd.split_half(CPD(2), X, "sample", groups=X.emission > 320)


def test_results_as_frames():
    scan = hosvd.rank_scan(X, [1, 2], starts=2, folds=1)
    table = scan.to_frame()
    assert table["held_out_error"].to_dict() == dict(zip([1, 2], scan.held_out_error, strict=True))
    assert table["suggested"].idxmax() == scan.suggested_rank
    found = hosvd.influence(MODEL, X, "sample")
    pd.testing.assert_series_equal(found.to_frame()["residual"], found.residual)
    plain = hosvd.influence(tuple(MODEL), X.values).to_frame()
    pd.testing.assert_frame_equal(plain, found.to_frame().reset_index(drop=True))
