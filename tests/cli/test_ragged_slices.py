import numpy as np
import pandas as pd
import pytest
from oracles import relative

import hosvd


@pytest.fixture
def slices(x, tmp_path):
    slices = {
        name: each[:length] for name, each, length in zip(["r2", "r10", "r1"], x, [9, 5, 7], strict=False)
    }
    for name, each in slices.items():
        np.save(tmp_path / f"{name}.npy", each)
    return slices


def test_each_file_is_a_slice_under_its_name(run, slices, tmp_path):
    summary = run("parafac2 r1.npy r10.npy r2.npy -r 2 -o m.npz --factors f --plot f.png").summary
    assert (summary["model"], summary["shape"]) == ("PARAFAC2", "3 x 5..9 x 30")
    assert run("info m.npz").summary == {name: value for name, value in summary.items() if name != "time"}
    amounts = pd.read_csv("f/mode0-slice.csv", index_col=0)
    profiles = pd.read_csv("f/mode1-row.csv", index_col=[0, 1])
    loadings, weights = (
        pd.read_csv(f"f/{name}.csv", index_col=0).to_numpy() for name in ("mode2-column", "weights")
    )
    for name, each in slices.items():
        rows = profiles.loc[f"{name}.npy"] * amounts.loc[f"{name}.npy"] * weights.ravel()
        assert relative(rows.to_numpy() @ loadings.T, each) < 0.01
    assert (tmp_path / "f.png").read_bytes().startswith(b"\x89PNG")
    assert run("reconstruct m.npz -o back.npy").failed_with("holds slices")


def test_a_table_has_slices_of_their_own_lengths(run, slices):
    rows = [(name, *at, value) for name, each in slices.items() for at, value in np.ndenumerate(each)]
    pd.DataFrame(rows, columns=["run", "time", "nm", "v"]).to_csv("t.csv", index=False)
    assert run("parafac2 t.csv --modes run,time,nm --value v -r 1 --nonnegative -o m.npz").status == 0
    model = hosvd.load("m.npz")
    assert dict(zip(model.labels["run"], model.shape[1], strict=True)) == {"r1": 7, "r2": 9, "r10": 5}
    assert model.nonnegative == (0, 1, 2)


def test_gaps_and_bad_input(run, slices):
    assert run("parafac2 gaps.npy -r 2").failed_with("--missing")
    assert float(run("parafac2 gaps.npy -r 2 --missing --factors f").summary["relative error"]) < 1e-3
    assert pd.read_csv("f/mode1.csv").iloc[10, :2].tolist() == [1, 1]
    np.save("bad.npy", np.full((4, 30), np.nan))
    assert run("parafac2 r1.npy bad.npy -r 1").failed_with("'bad.npy' has nan at index (0, 0)")
    assert run("parafac2 r1.npy -r 1").failed_with("one matrix")
    assert run("parafac2 r1.npy r2.npy -r 1 -o r2.npy").failed_with("also uses that file")
    assert run("parafac2 r1.npy r2.npy r1.npy -r 1").failed_with("given twice")
