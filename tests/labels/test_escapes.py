"""Control characters in names and labels reach neither a terminal nor an SVG file."""

import io
from xml.dom import minidom

import pandas as pd
import pytest

import hosvd
from hosvd.tags import TagRecommender

A, B, V = "a\x1b[2J", "b\x9b1m", "v\x07"
TABLE = pd.DataFrame({A: ["\x1b[31mp", "q\ufffe"] * 2, B: ["x\x08", "x\x08", "y", "y"], V: [1.0, 2, 3, 4]})


def fitted(table=TABLE, **options):
    return hosvd.CPD(1).fit(hosvd.from_table(table, [A, B], V, **options))


def test_reprs():
    tags = TagRecommender("popular", modes=[A, B], target=B).fit(TABLE)
    for shown in hosvd.from_table(TABLE, [A, B], V), fitted(), tags:
        assert repr(shown).isprintable()
        assert r"a\x1b[2J" in repr(shown)


@pytest.mark.filterwarnings("error::hosvd.LabelWarning")
@pytest.mark.parametrize(
    "call",
    [
        lambda: fitted(TABLE[1:]),
        lambda: fitted(pd.concat([TABLE, TABLE])),
        lambda: fitted(TABLE.assign(**{V: "\x1b"})),
        lambda: fitted(TABLE.assign(**{V: None}).fillna({V: pd.Series([1])})),
        lambda: fitted(TABLE.assign(**{A: [[1]] * 4})),
        lambda: fitted().predict({A: "\x1b", B: "y"}),
        lambda: fitted(TABLE[1:], absent="missing").predict({A: ["\x1b", "z"], B: "y"}),
    ],
)
def test_errors_and_warnings(call):
    with pytest.raises((ValueError, TypeError, hosvd.LabelWarning), match=r"\\x") as caught:
        call()
    assert str(caught.value).isprintable()


def test_svg():
    from matplotlib.figure import Figure

    figure, image = Figure(), io.BytesIO()
    hosvd.plot.factors(fitted(), axes=figure.subplots(2)).savefig(image, format="svg")
    assert minidom.parseString(image.getvalue())
    assert rb"\x1b[31mp" in image.getvalue()
