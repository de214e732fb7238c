import io
from dataclasses import replace

import matplotlib
import numpy as np
import pandas as pd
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


def test_factors_of_a_tucker_model_leave_out_whole_modes():
    model = hosvd.HOSVD((2, None, 3)).fit(X.real)
    figure = plot.factors(model)
    np.testing.assert_equal(curves(figure), [model.factors[0].T, model.factors[2].T])
    assert [len(panel.get_legend().get_texts()) for panel in figure.axes] == [2, 3]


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
    scan = hosvd.rank_scan(X, [1, 2], starts=2, folds=1)
    errors = curves(plot.rank_scan(replace(scan, degenerate=np.array([False, True]))))[0]
    np.testing.assert_equal(errors[:2], [scan.relative_error, scan.held_out_error])
    np.testing.assert_equal(errors[-1], scan.held_out_error[1:])


def drawn(labels, **options):
    """The panel of a mode with these labels, in a model of one component whose column counts from 1."""
    column = pd.DataFrame(np.arange(1.0, len(labels) + 1), pd.Index(labels).rename("$mode"))
    figure = plot.factors((None, [column, np.ones((2, 1))]), **options)
    pyplot.close(figure)
    return figure.axes[0]


def test_numbers_dates_and_durations_get_a_line_on_their_own_scale():
    panel = drawn([450, 400, 300])
    assert panel.lines[0].get_xydata().tolist() == [[300, 3], [400, 2], [450, 1]]
    assert (panel.get_xlabel(), panel.get_xscale()) == (r"\$mode", "linear")
    assert drawn([0.01, 0.1, 1, 10]).get_xscale() == "log"
    days = pd.date_range("2020-01-01", periods=3)
    for labels in days, days.tz_localize("Asia/Tokyo"), days.to_period("D"):
        assert np.array_equal(drawn(labels).lines[0].get_xdata(), days)
    panel = drawn(pd.to_timedelta([0, 2, 6], "h"))
    assert panel.get_xlabel().endswith("(hours)")
    assert panel.lines[0].get_xdata().tolist() == [0, 2, 6]


def test_categories_get_bars_or_points():
    for panel, names in [
        (drawn(["b", r"$\a$"]), ["b", r"\$\a\$"]),
        (drawn([7, 2, 9]), ["7", "2", "9"]),
        (drawn([1, 2], categorical="$mode"), ["1", "2"]),
    ]:
        assert [text.get_text() for text in panel.get_xticklabels()] == names
        assert [bar.get_height() for bar in panel.patches] == [1, 2, 3][: len(names)]
        assert not panel.lines
    panel = drawn([f"a long prefix {number} and a long suffix" for number in range(200)])
    assert [line.get_linestyle() for line in panel.lines] == ["None"]
    assert len({text.get_text() for text in panel.get_xticklabels()}) == 25


def test_influence_names_the_slices_that_stand_out():
    columns = {"leverage": [9, 1, 2, 1, 1, 1, 2, 1, 1, 1], "residual": [1, 7, 1.2, 8, 9, 1, 1.1, 0.9, 0, 1]}
    values = pd.DataFrame(columns, list("abcdefghij")) / 10
    figure = plot.influence(hosvd.Influence(values["leverage"], values["residual"]))
    assert [text.get_text() for text in figure.axes[0].texts] == list("abde")
    np.testing.assert_equal(curves(figure), [[values["residual"].to_numpy()]])


def test_days_are_a_scale_and_a_control_stands_beside_its_doses():
    labels = {
        "day": pd.date_range("2024-01-01", periods=9).date,
        "dose": [0, *10.0 ** np.arange(-3, 4)],
        "plate": pd.CategoricalIndex(range(7)),
    }
    figure = plot.factors(hosvd.CPD(1).fit(hosvd.Labelled(X.real, labels)))
    assert [len(lines) for lines in curves(figure)] == [1, 1, 0]
    assert figure.axes[1].get_xscale() == "symlog"


def test_the_halves_are_paired_and_turned_to_match():
    panels = curves(plot.split_half(hosvd.split_half(hosvd.CPD(2), X, mode=1)))
    assert [len(lines[0]) for lines in panels] == [9, 7]
    for lines in panels:
        np.testing.assert_allclose(lines[::2], lines[1::2], atol=0.1)


@pytest.mark.parametrize("draw", [plot.convergence, plot.rank_scan, plot.influence, plot.split_half])
def test_the_wrong_kind_of_thing_is_refused(draw):
    with pytest.raises(TypeError, match="must"):
        draw(hosvd.HOSVD(2).fit(X))


@pytest.mark.parametrize("kind", ["date32", "timestamp[us, tz=UTC]"])
def test_arrows_dates_are_a_scale_in_a_subfigure(kind):
    pytest.importorskip("pyarrow")
    days = pd.date_range("2024-01-01", periods=9, tz="UTC")
    labels = pd.Index(days.date if kind == "date32" else days, dtype=f"{kind}[pyarrow]")
    model = hosvd.HOSVD(1).fit(
        hosvd.Labelled(X.real[0].T @ X.real[:, :, 0].T, {"a": range(7), "day": labels})
    )
    figure = pyplot.figure()
    assert plot.factors(model, axes=figure.subfigures(2)[0].subplots(2)) is figure
    np.testing.assert_array_equal(figure.axes[1].lines[0].get_xdata(), days.tz_localize(None))
    assert len(curves(figure)) == 2
