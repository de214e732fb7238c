"""A row of units below the header of a long table."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from hosvd._labels.labels import LabelWarning
from hosvd._labels.tables.cells import MISSING_VALUES, NUMBER, spelled, typed_labels
from hosvd._labels.tables.reader import Table
from hosvd._runtime.convergence import warn_caller


def without_units(table: Table, modes: Sequence[Any], value: Any) -> Table:
    """A file's table without its first row, if that holds units.

    Such a row shares no label with any other, and has words in all columns of numbers or dates. If it could still be
    an entry, because it has a number for its value or rows are counted, the table is refused.
    """
    frame = table.frame
    if not table.is_file or len(frame) < 3:
        return table
    first, rest = {name: cells.iloc[0] for name, cells in frame.items()}, frame.iloc[1:]
    if not all(isinstance(first[mode], str) and not (rest[mode] == first[mode]).any() for mode in modes):
        return table
    scales = [mode for mode in modes if _is_scale(rest[mode].dropna().unique().tolist())]
    has_unit = value is not None and _is_word(first[value])
    if not (scales or has_unit) or not all(_is_word(first[mode]) for mode in scales):
        return table
    shown = f"{table.where(0)}: {[str(cell)[:40] for cell in first.values()]}"
    if value is None or not (has_unit or _is_blank(first[value])):
        raise ValueError(
            f"{shown} seems to be a row of units: delete it or, if it is data, move it further down"
        )
    warn_caller(f"{shown} was left out as a row of units", LabelWarning)
    return replace(table, frame=rest)


def _is_scale(labels: list[Any]) -> bool:
    return bool(labels) and typed_labels(pd.Index(list(map(spelled, labels)))).dtype.kind != "O"


def _is_blank(cell: object) -> bool:
    return str(cell).strip().lower() in MISSING_VALUES


def _is_word(cell: object) -> bool:
    """Whether a cell is text that is no number or date, nor a bound such as "<0.05"."""
    if not isinstance(cell, str) or _is_blank(cell):
        return False
    text = cell.strip().lstrip("<>≤≥= ")
    return not (_is_scale([text]) or any(form.fullmatch(text) for form in NUMBER.values()))
