"""Adding the labels of new taggings to those that a model has."""

import re
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from hosvd._labels.labels import UNKNOWN, Labels
from hosvd._labels.tables.cells import spelled, typed_labels
from hosvd._runtime.typing import Array
from hosvd.tags._spelling import Tags, folded

WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,19}")
WHOLE_FLOAT = re.compile(r"-?[0-9]+\.0")


def extended(known: Labels, met: Labels, uses: Array) -> tuple[Labels, Array]:
    """The `known` labels followed by those of `met` that they lack, and the code of each of `met` among these.

    `uses` counts the taggings of each of `met`. A known label is recognised as it is in a query.
    """
    values = _without_points(met.values, known)
    codes = known.find(values)
    lost = np.flatnonzero(codes == UNKNOWN)
    if not len(lost):
        return known, codes
    fresh = pd.Series(_of_same_kind(values[lost], known.values))
    if isinstance(known, Tags) and known.ignore_case:
        repeats = uses[lost].astype(int)
        fresh = folded(fresh.repeat(repeats.tolist()).reset_index(drop=True)).iloc[np.cumsum(repeats) - 1]
    places, distinct = pd.factorize(fresh)
    codes[lost] = len(known) + places
    return known.followed_by(distinct), codes


def _without_points(met: "pd.Index[Any]", known: Labels) -> "pd.Index[Any]":
    """pandas writes all ids of a column that has a gap as "52.0". They are the "52" of a model whose ids are whole."""
    as_floats = all(isinstance(text, str) and WHOLE_FLOAT.fullmatch(text) for text in met)
    if as_floats and all(isinstance(text, str) and WHOLE_NUMBER.fullmatch(text) for text in known.values):
        met = pd.Index([text.removesuffix(".0") for text in met], dtype=met.dtype)
    return met


def _of_same_kind(fresh: "pd.Index[Any]", known: "pd.Index[Any]") -> "pd.Index[Any]":
    """Text where the model has text, and numbers or dates where it has those. A file's labels are always text."""
    if known.inferred_type == "string":
        return pd.Index(list(map(spelled, fresh.tolist())), dtype=known.dtype)
    if known.dtype.kind in "iufM" and fresh.dtype.kind in "Of":
        texts = list(map(spelled, fresh.tolist()))
        if known.dtype.kind in "iu" and all(map(WHOLE_NUMBER.fullmatch, texts)):
            with suppress(OverflowError, TypeError):
                return pd.Index(list(map(int, texts)), dtype=known.dtype)
        typed = typed_labels(pd.Index(texts))
        if known.dtype.kind == "f" and typed.dtype.kind == "i" and np.abs(typed).max() < 2**53:
            return typed.astype(float)
        if typed.dtype.kind != "O":
            return typed
    return fresh
