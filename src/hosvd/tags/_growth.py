"""Adding the labels of new taggings to those that a model has."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from hosvd._labels.labels import UNKNOWN, Labels
from hosvd._labels.tables.cells import spelled, typed_labels
from hosvd._runtime.typing import Array
from hosvd.tags._counts import TagCounts
from hosvd.tags._spelling import Tags, folded
from hosvd.tags._taggings import Taggings, encode
from hosvd.tags._times import Clock

WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,19}")
WHOLE_FLOAT = re.compile(r"(0|-?[1-9][0-9]*)\.0")


def encode_more(
    rows: pd.DataFrame, known: Sequence[Labels], clock: Clock | None, counts: TagCounts
) -> tuple[Taggings, Sequence[Labels]]:
    """The rows in the codes of a model's `known` labels, and those labels followed by any new ones."""
    oldest = min((each.distant_past for each in counts.recent), default=None)
    taggings, met, given = encode(rows, [labels.name for labels in known], clock and clock.column, oldest)
    if given and given != clock:
        kinds = ("dates", "numbers") if given.dates else ("numbers", "dates")
        raise ValueError(
            f"{given.column!r} holds {kinds[0]}, but the model was fitted on {kinds[1]}: convert it"
        )
    labels, codes = zip(*map(_extended, known, met, taggings.totals), strict=True)
    return taggings.recoded(codes, tuple(map(len, labels))), labels


def encode_known(
    rows: pd.DataFrame, known: Sequence[Labels], clock: Clock | None, counts: TagCounts
) -> Taggings:
    """The same for rows that are to be forgotten, which can have no new labels."""
    taggings, labels = encode_more(rows, known, clock, counts)
    for old, met in zip(known, labels, strict=True):
        if unknown := met.values[len(old) :].tolist():
            raise ValueError(f"cannot forget these rows: {old.describe_unknown(unknown[0])}")
    return taggings


def _extended(known: Labels, met: Labels, uses: Array) -> tuple[Labels, Array]:
    """The `known` labels followed by those of `met` that they lack, and the code of each of `met` among these.

    `uses` counts the taggings of each of `met`. A known label is recognised as it is in a query.
    """
    codes = known.find(met.values)
    lost = np.flatnonzero(codes == UNKNOWN)
    if not len(lost):
        return known, codes
    # Once it is of the model's kind, a label may turn out to be known: "1.50" in a file is the number 1.5.
    converted = _of_same_kind(met.values[lost], known.values)
    codes[lost] = known.find(converted)
    fresh = pd.Series(converted[codes[lost] == UNKNOWN])
    lost = np.flatnonzero(codes == UNKNOWN)
    if not len(lost):
        return known, codes
    if isinstance(known, Tags) and known.ignore_case:
        fresh = folded(fresh, uses[lost])
    places, distinct = pd.factorize(fresh)
    codes[lost] = len(known) + places
    return known.followed_by(distinct), codes


def _spelled_alike(texts: list[str], known: "pd.Index[Any]") -> list[str]:
    """pandas writes all ids of a column that has a gap as "52.0". New ids are given the form of the `known` ones."""
    if all(map(WHOLE_FLOAT.fullmatch, texts)) and all(map(WHOLE_NUMBER.fullmatch, known)):
        return [text.removesuffix(".0") for text in texts]
    if all(map(WHOLE_NUMBER.fullmatch, texts)) and all(map(WHOLE_FLOAT.fullmatch, known)):
        return [f"{text}.0" for text in texts]
    return texts


def _of_same_kind(fresh: "pd.Index[Any]", known: "pd.Index[Any]") -> "pd.Index[Any]":
    """Text where the model has text, and numbers or dates where it has those. A file's labels are always text."""
    texts = list(map(spelled, fresh.tolist()))
    if known.inferred_type == "string":
        return pd.Index(_spelled_alike(texts, known), dtype=known.dtype)
    if known.dtype.kind not in "iufM" or fresh.dtype.kind not in "Of":
        return fresh
    typed = typed_labels(pd.Index(texts))
    digits = list(map(spelled, typed.tolist()))
    if known.dtype.kind in "iu" and all(map(WHOLE_NUMBER.fullmatch, digits)):
        with suppress(OverflowError, TypeError):
            return pd.Index(list(map(int, digits)), dtype=known.dtype)
    if known.dtype.kind == "f" and typed.dtype.kind == "i" and np.abs(typed).max() < 2**53:
        return typed.astype(float)
    return fresh if typed.dtype.kind == "O" else typed
