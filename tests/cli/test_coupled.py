"""`hosvd coupled`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from oracles import relative

import hosvd


@pytest.fixture
def table(x, tmp_path):
    """The mean of x over its last mode, as a long table that lacks one cell."""
    means = x.mean(2)
    rows = [(i, f"g{j}", value) for (i, j), value in np.ndenumerate(means)]
    pd.DataFrame(rows[1:], columns=["site", "kind", "mean"]).to_csv(tmp_path / "means.csv", index=False)
    return means


@pytest.mark.parametrize("file", ["gaps.npy", "sparse.tns"])
def test_a_tensor_and_a_table(run, x, table, file):
    blocks = f"-b {file} site,j,k -b means.csv site,kind mean"
    found = run(f"coupled {blocks} -r 2 --missing --absent missing --starts 1 -o m --factors f --plot p.png")
    assert found.summary["block 1"] == "site (8), kind (9)"
    model = hosvd.load("m")
    assert max(map(relative, model.to_dense(), (x, table))) < 1e-5
    assert np.allclose(pd.read_csv("f/weights.csv", index_col=0).T, model.weights)
    assert np.allclose(pd.read_csv("f/mode3-kind.csv", index_col=0), model.factors["kind"])
    assert Path("p.png").stat().st_size
    assert run("info m").summary["weights 0"] == found.summary["weights 0"]
    assert run("reconstruct m -o back.npy").failed_with("several blocks")


def test_a_heading_may_belong_to_one_table(run, table):
    pd.read_csv("means.csv").rename(columns={"kind": "Sold as"}).to_csv("other.csv", index=False)
    blocks = "-b means.csv site,kind mean -b other.csv site,use mean --absent missing -r 1 --starts 1"
    assert run(f"coupled {blocks} --column 'use=Sold as'").summary["block 1"] == "site (8), use (9)"
    assert run(f"coupled {blocks} --column 'usage=Sold as'").failed_with("which no block has")


def test_its_options_reach_the_solver(run, x):
    options = "--nonnegative i --loss squares,huber --block-weights 1,1e-2 --no-shrink --starts 1 --tol 1e-2"
    assert not run(f"coupled -b x.npy i,j,k -b x.npy i,m,n -r 1 {options} -o m").status
    solver = hosvd.CoupledCPD(1, nonnegative="i", loss=["squares", "huber"], shrink=False, starts=1, tol=1e-2)
    expected = solver.fit([x, x], [tuple("ijk"), tuple("imn")], block_weights=[1, 1e-2])
    assert hosvd.load("m").objective == pytest.approx(expected.objective)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("-b x.npy", "--block takes"),
        ("-b x.npy i,j", "2 names for block 0"),
        ("-b x.npy i,j,k -b gaps.npy i,m,n", "use --missing"),
        ("-b x.npy i,j,k -b gaps.npy i,m,n -o gaps.npy", "gaps.npy"),
        ("-b x.npy i,j,k --loss cubes", "loss"),
    ],
)
def test_bad_input(run, x, arguments, cause):
    assert run(f"coupled {arguments} -r 1").failed_with(cause)
