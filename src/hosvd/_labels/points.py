"""The rows of a table as coordinates in a labelled tensor."""

import os
import re
from typing import Any

import numpy as np
import pandas as pd

from hosvd._labels.labels import UNKNOWN, Labels, LabelWarning, factorize, uncategorised
from hosvd._labels.matching import some
from hosvd._labels.modes import Modes
from hosvd._labels.tables.cells import clean_text, typed_labels
from hosvd._labels.tables.columns import Wanted
from hosvd._labels.tables.reader import Format, Table, read_table
from hosvd._runtime.convergence import warn_caller
from hosvd._runtime.text import printable
from hosvd._runtime.typing import Array

PADDED_NUMBER = re.compile(r"[-+]?[0-9]{1,100}(\.[0-9]*)?([eE][-+]?[0-9]+)?")


class Points:
    """For each mode, the `codes` of the table's rows, which are UNKNOWN for a label that the mode lacks."""

    def __init__(self, source: Any, modes: Modes) -> None:
        names = [name for labels in modes for name in _columns(labels)]
        if isinstance(source, pd.Series) and source.index.nlevels == 1 and names[0] in source.index:
            source = source.to_dict()  # It is one row of a table.
        verbatim = isinstance(source, str | os.PathLike) and any(labels.have_twins for labels in modes)
        self.table: Table = read_table(
            source, Wanted({name: name for name in names}), Format(verbatim=verbatim)
        )
        self.modes = modes
        self._levels = [[self._typed(name, labels) for name in _columns(labels)] for labels in modes]
        self.codes = [self._codes(mode) for mode in range(len(modes))]

    @property
    def index(self) -> "pd.Index[Any]":
        """That of the table or, for a file, the positions of its rows."""
        frame = self.table.frame
        return pd.RangeIndex(len(frame)) if self.table.is_file else frame.index

    def _column(self, mode: int, rows: Array) -> "pd.Series[Any]":
        """The labels in these rows, as the table has them."""
        levels = [level.iloc[rows] for level in self._levels[mode]]
        return levels[0] if len(levels) == 1 else pd.Series(list(zip(*levels, strict=True)), dtype=object)

    def _label(self, mode: int, row: int) -> object:
        return self._column(mode, np.array([row])).tolist()[0]

    def _typed(self, name: Any, labels: Labels) -> "pd.Series[Any]":
        """A column whose texts are numbers or dates if the known labels are such, as in a table read from a file."""
        column: pd.Series[Any] = self.table.frame[name]
        known = uncategorised(
            labels.values.get_level_values(name) if len(_columns(labels)) > 1 else labels.values
        )
        if known.dtype.kind not in "iufM" or column.dtype.kind != "O":
            return column
        codes, distinct = factorize(name, column)
        if distinct.inferred_type != "string":
            return column
        distinct = pd.Index(list(map(clean_text, distinct.tolist())))
        typed = typed_labels(distinct)
        if typed.dtype.kind == "O" and known.dtype.kind != "M":
            return pd.Series(np.array([*map(_as_number, distinct.tolist()), None], object)[codes])
        merged, values = typed.factorize()
        return pd.Series(pd.Categorical.from_codes(np.append(merged, UNKNOWN)[codes], pd.Index(values)))

    def _codes(self, mode: int) -> Array:
        labels, levels = self.modes[mode], self._levels[mode]
        codes = labels.codes(levels[0]) if len(levels) == 1 else labels.codes_by_level(levels)
        self._check_numbers_are_new(mode, np.flatnonzero(codes == UNKNOWN))
        if not labels.values.is_unique:
            ambiguous = np.append(labels.values.duplicated(keep=False), False)[codes]
            if ambiguous.any():
                row = int(ambiguous.argmax())
                label = self._label(mode, row)
                raise ValueError(
                    f"{self.table.where(row)}: the model has the {printable(labels.name)} {label!r} "
                    "more than once, so it is unclear which is meant: use to_dense, which goes by position"
                )
        return codes

    def _check_numbers_are_new(self, mode: int, unknown: Array) -> None:
        """pandas reads the label "007" as 7, which must not pass for one that the model has never seen."""
        labels = self.modes[mode]
        if not len(unknown) or uncategorised(labels.values).inferred_type != "string":
            return
        texts = {_as_number(text): text for text in labels.values.tolist()}
        if (spoilt := self._column(mode, unknown).isin(list(texts)).to_numpy()).any():
            label = self._label(mode, row := int(unknown[spoilt.argmax()]))
            raise ValueError(
                f"{self.table.where(row)}: the {printable(labels.name)} is the number {label}, but the model's is "
                f"the text {texts[label]!r}: read that column as text (dtype=str), or pass the file's path"
            )

    def unknown_label(self, mode: int) -> ValueError:
        labels, unknown = self.modes[mode], np.flatnonzero(self.codes[mode] == UNKNOWN)
        label = self._label(mode, unknown[0])
        return ValueError(
            f"{self.table.where(unknown[0])}: {labels.describe_unknown(label)}, and no typical one to stand in, "
            "which only a fit with gaps and shrinkage learns. Leave out the rows whose label is not in "
            f"model.labels[{labels.name!r}] ({len(unknown)} of {len(self.index)})"
        )

    def warn_of_likely_slips(self, mode: int) -> None:
        """New labels are to be expected, but not ones that differ only in case, nor a column with no known label.

        One name or id alone, of the model's type, is how a user asks for a newcomer.
        """
        labels, unknown = self.modes[mode], self.codes[mode] == UNKNOWN
        own, new = uncategorised(labels.values), factorize(labels.name, self._column(mode, unknown))[1]
        if not len(new):
            return
        is_newcomer = len(new) == 1 and _kind(new) == _kind(own) and own.dtype.kind not in "fMm"
        if unknown.all() and not is_newcomer:
            warn_caller(
                f"the model knows no {labels.name} of {self.table.name}, such as {some(new)}, so each gets the "
                f"typical row; its own are {some(own)}",
                LabelWarning,
            )
        elif own.inferred_type == "string":
            folded = {clean_text(text).casefold(): text for text in own.tolist()}
            for label in new.tolist():
                if (twin := folded.get(clean_text(str(label)).casefold())) is not None:
                    warn_caller(
                        f"the model knows the {labels.name} {twin!r} but not {label!r}, which gets the typical row",
                        LabelWarning,
                    )
                    return


def _columns(labels: Labels) -> list[Any]:
    """The columns that hold a mode's labels: one with its name, or one for each level of a MultiIndex."""
    levels = list(labels.values.names)
    return levels if len(levels) > 1 and None not in levels else [labels.name]


def _as_number(label: object) -> object:
    """The number that a text spells, however it is padded with zeros. Any other label stays as it is."""
    if not isinstance(label, str) or not PADDED_NUMBER.fullmatch(label):
        return label
    return int(label) if label.lstrip("+-").isdigit() else float(label)


def _kind(labels: "pd.Index[Any]") -> tuple[str, bool]:
    labels = labels.infer_objects()
    return "f" if labels.dtype.kind in "iu" else labels.dtype.kind, getattr(labels, "tz", None) is None
