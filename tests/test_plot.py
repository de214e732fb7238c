import io

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from oracles import random_cp

import hosvd
from hosvd import plot

matplotlib.use("Agg")
X = random_cp(np.random.default_rng(0), (9, 8, 7), 2, complex, noise=0.1)[0]


def curves(figure):
    """Each panel's lines, once the figure has been drawn."""
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    pyplot.close(figure)
    return [[line.get_ydata() for line in panel.lines] for panel in figure.axes]


@pytest.mark.parametrize("x", [X, np.zeros((3, 3, 3))], ids=["noisy", "zero"])
def test_spectra(x):
    model = hosvd.HOSVD(2).fit(x)
    np.testing.assert_equal(curves(plot.spectra(model, names=[r"$\a$", "b", "c"])), [model.singular_values])


def test_factors_on_given_axes():
    model = hosvd.CPD(2).fit(X)
    figure, axes = pyplot.subplots(3)
    assert plot.factors(model, axes=axes) is figure
    first, second = model.factors[1].T
    np.testing.assert_equal(curves(figure)[1], [first.real, first.imag, second.real, second.imag])


def test_convergence():
    model = hosvd.HOOI(2).fit(X)
    np.testing.assert_equal(curves(plot.convergence(model)), [[model.history]])


def test_rank_scan():
    scan = hosvd.rank_scan(X, [1, 2], starts=2)
    np.testing.assert_equal(curves(plot.rank_scan(scan))[0][0], scan.relative_error)


@pytest.mark.parametrize("draw", [plot.convergence, plot.rank_scan])
def test_the_wrong_kind_of_thing_is_refused(draw):
    with pytest.raises(TypeError, match="must"):
        draw(hosvd.HOSVD(2).fit(X))
