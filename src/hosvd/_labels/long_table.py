"""A tensor from a long table, which has a row for each entry."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from scipy.sparse import coo_array

from hosvd._arrays.entries import Entries
from hosvd._arrays.observed import Observed
from hosvd._labels.labelled import Labelled
from hosvd._labels.modes import Modes
from hosvd._runtime.optional import is_instance
from hosvd._runtime.options import check_choice
from hosvd._runtime.text import printable
from hosvd._runtime.typing import Array

if TYPE_CHECKING:
    from hosvd._labels.tables.reader import Table

ZERO, MISSING = 'absent="zero" (--absent zero)', 'absent="missing" (--absent missing)'


def from_table(
    table: Any,
    modes: Sequence[Hashable],
    value: Hashable | None = None,
    *,
    absent: Literal["zero", "missing"] | None = None,
    columns: Mapping[Any, str | int] | None = None,
    separator: str | None = None,
    decimal: Literal[".", ","] | None = None,
    encoding: str | None = None,
    quoted: bool = True,
    sheet: str | None = None,
) -> Labelled:
    """A labelled tensor from a table with a column of labels for each mode, and one of values.

    Each mode's labels are sorted, or are its categories. Memory follows the number of rows, however many
    combinations of labels there are.

    Parameters
    ----------
    table : DataFrame, str or path-like
        A frame of pandas or polars; a file of delimited text, Parquet, Excel or JSON Lines, which may be
        compressed; or a Parquet folder. In a text file, a column of plain numbers or whole dates gives such labels.
    modes : sequence of str
        The columns of labels, two or more, which become the modes. The levels of an index count as columns.
    value : str, optional
        The column of values. Without one, each entry is the number of its rows.
    absent : {"zero", "missing"}, optional
        What a combination of labels without a row stands for. "zero" gives a sparse tensor, in which repeated rows
        add up. "missing" gives an `Observed`, in which each repeat is an observation and a blank value is a gap.
        By default the tensor is dense, and every combination must have exactly one value.
    columns : dict of str to str or int, optional
        The heading of each mode, or of `value`, that has another name in the table. For a file without a header, the
        position of each, from 0.
    separator : str, optional
        One character. By default it is found among comma, tab, semicolon, bar and space.
    decimal : {".", ","}, optional
        The decimal mark of values and labels. It is needed only if they can all be read both ways, as "1,250" can.
    encoding : str, optional
        By default Unicode is detected, and otherwise a code page of Windows is guessed.
    quoted : bool
        If False, quotation marks are part of the labels.
    sheet : str, optional
        The sheet of a workbook, if several have the columns.

    Returns
    -------
    Labelled
        The tensor, for any solver's `fit`, or for `project`.

    Raises
    ------
    ValueError
        If rows are absent or repeated and `absent` does not say what that means, a column is lacking, a value is not
        a finite number, or a file is ambiguous or damaged. The message names the line.
    OSError
        If the file cannot be opened.
    ImportError
        If a library of the extra `tables` is needed, and is not installed.

    Warns
    -----
    LabelWarning
        If rows that lack a label, a row of units, or categories without a row are left out; if dates stay text, since
        day and month cannot be told apart; or if two labels that stay text spell one number.
    UnicodeWarning
        If a code page was guessed. The warning shows a line as it was read.

    See Also
    --------
    CP.predict : The model's value for each row of such a table.
    CP.to_frame : A factor, indexed by label.

    Notes
    -----
    A categorical column of pandas, or an `Enum` of polars, gives its categories in their order. Those without a row
    are kept only if `absent` is given. Messages and plots show control characters in labels as escapes.

    With ``absent="missing"``, a fit's `entry_weights` may be another column of the same pandas frame, or a Series
    whose index has the modes as its levels. A file or a polars frame has no index, so there a Series with any other
    index of its own is refused. Weights for a dense table come from `from_table` too, with that column as the
    `value`.

    In a file, a row of units below the header shares no label with other rows, and has words where they have numbers.
    It is an error if it could be an entry, because its value is a number or rows are counted. A row with too few
    cells is an error if cells may have moved up: it has no value, or has a number for a label that no whole row has,
    or spaces separate the cells. Blank cells past the last column are ignored if all rows have them, or if the last
    column is one that is read; but they are an error if an unquoted number such as 2,5 may have pushed them out.

    "NA" or "#DIV/0!" among labels that are numbers or dates is a missing label. In JSON Lines, only dates like
    2024-02-13 are converted. Dates that a frame or a workbook holds as text stay text, in the order of time. A year
    of two digits is taken to come last. Dates whose day and month could change places sort as text, unless both
    readings give one order.

    Examples
    --------
    >>> import pandas as pd, hosvd
    >>> ratings = pd.DataFrame({"user": ["bo", "ada", "bo"], "film": ["Up", "Up", "Emma"], "stars": [4, 5, 2]})
    >>> data = hosvd.from_table(ratings, ["user", "film"], "stars", absent="missing")
    >>> data
    Labelled(user: 2, film: 2; Observed of float64, 3 entries)
    >>> data.labels["film"].tolist()
    ['Emma', 'Up']
    """
    from hosvd._labels.tables.cells import as_numbers
    from hosvd._labels.tables.columns import Wanted, headings_of
    from hosvd._labels.tables.mode_labels import mode_labels
    from hosvd._labels.tables.reader import Format, read_table
    from hosvd._labels.tables.units import without_units

    names = _checked_names(modes, value)
    if absent is not None:
        check_choice("absent", absent, ("zero", "missing"))
    if decimal is not None:
        check_choice("decimal", decimal, (".", ","))
    wanted = Wanted(
        headings_of(names if value is None else [*names, value], columns), value=value, adds_up=True
    )
    found = without_units(read_table(table, wanted, Format(separator, encoding, quoted, sheet)), names, value)
    coded, complete = found.coded(names, typed=True, decimal=decimal)
    rows = np.flatnonzero(complete)
    if value is not None:
        numbers = as_numbers(
            found.frame[value][complete], decimal, found.separator, lambda at: found.where(rows[at])
        )
        del found.frame[value]  # Its texts are freed before the labels are sorted.
    labels, coords = [], []
    for name in names:
        codes, cells = coded.pop(0)
        own, positions = mode_labels(found, name, codes[rows], cells, decimal, dense=absent is None)
        labels.append(own)
        coords.append(positions)
    entries = _TableEntries(found, rows, Modes(labels), coords)
    if value is None:
        return entries.counts(absent)
    indexed = not found.is_file and not is_instance(table, "polars", "DataFrame", "LazyFrame")
    return entries.values(numbers, value, absent, indexed=indexed)


def _checked_names(modes: Iterable[Hashable], value: Hashable | None) -> list[Hashable]:
    if not isinstance(modes, Iterable) or isinstance(modes, str | set):
        raise TypeError(f"modes must be a list of column names, such as ['user', 'film'], got {modes!r}")
    names = list(modes)
    if not all(isinstance(name, Hashable) for name in [*names, value]) or any(name is None for name in names):
        raise TypeError(
            f"each of modes, and value, must be the name of one column, got {modes!r} and {value!r}"
        )
    if len(names) < 2 or len(set(names)) < len(names):
        raise ValueError(f"modes must name two or more different columns, got {modes!r}")
    if value in names:
        raise ValueError(f"{value!r} cannot be both a mode and the value")
    return names


class _TableEntries:
    """The `rows` of a table that have all their labels, at `coords` in a tensor with these `modes`."""

    def __init__(self, table: "Table", rows: Array, modes: Modes, coords: Sequence[Array]) -> None:
        self.table, self.rows, self.modes, self.coords = table, rows, modes, tuple(coords)

    def where(self, entry: int) -> str:
        return self.table.where(self.rows[entry])

    def counts(self, absent: str | None) -> Labelled:
        counts = self._summed(np.ones(len(self.rows)))
        if absent is None:
            self._check_none_absent(counts.coords)
        # Equal counts say something only beside zeros. A slice to project has those under the labels that it lacks.
        is_full = counts.nnz == math.prod(self.modes.shape) and min(self.modes.shape) > 1
        has_other_columns = self.table.width > len(self.modes)
        if np.ptp(counts.data) == 0 and (absent != "zero" or (is_full and has_other_columns)):
            raise ValueError(
                f"{self.table.name} has equally many rows for each combination of labels in it, so every count is "
                f"{counts.data[0]:.0f}: name the column of values as value (--value)"
            )
        if absent is None:
            return Labelled._of(counts.data.reshape(self.modes.shape), self.modes)
        return Labelled._of(counts if absent == "zero" else Observed(counts), self.modes)

    def values(self, values: Array, name: Hashable, absent: str | None, *, indexed: bool) -> Labelled:
        """`indexed` says that the table has an index of its own, by which weights can find their rows."""
        if (infinite := np.isinf(values)).any():
            raise ValueError(f"{self.where(int(infinite.argmax()))}: the {printable(name)} is infinite")
        known = ~np.isnan(values)
        if not known.any():
            raise ValueError(f"{self.table.name} has no value in the column {name!r}")
        if absent == "missing":
            entries = coo_array((values[known], tuple(c[known] for c in self.coords)), shape=self.modes.shape)
            rows = self.table.frame.index[self.rows[known]] if indexed else None
            return Labelled._of(Observed(entries), self.modes, rows)
        if not known.all():
            raise ValueError(
                f"{self.where(int(known.argmin()))}: the {printable(name)} is blank. Fill it in or, if it is unknown "
                f"and so is every entry without a row, pass {MISSING}"
            )
        if absent == "zero":
            return Labelled._of(self._summed(values), self.modes)
        if len(values) == math.prod(self.modes.shape):
            dense = np.full(self.modes.shape, np.nan, values.dtype)
            dense[self.coords] = values
            if not np.isnan(dense).any():  # As many rows as entries fill them all only if none is repeated.
                return Labelled._of(dense, self.modes)
        self._check_none_absent(self._summed(values).coords)
        places = np.ravel_multi_index(self.coords, self.modes.shape)
        first, second = np.flatnonzero(places == np.bincount(places).argmax())[:2]
        raise ValueError(
            f"{self.table.name} has {self.modes.describe_point([c[first] for c in self.coords])} more than once "
            f"({self.table.places(self.rows[[first, second]])}): add the column that tells them apart to modes, or "
            f"pass {ZERO} to add repeats up, or {MISSING} to keep each as an observation"
        )

    def _summed(self, values: Array) -> coo_array:
        """The entries in C order, with repeats added up."""
        modes = range(len(self.coords))
        rows = np.arange(len(values), dtype=float)  # These are sorted in place of the values.
        coords = np.stack(self.coords, 1, dtype=np.int32)
        groups = Entries(coords, rows, self.modes.shape).sorted_by(modes).grouped(modes)
        order, firsts = groups.entries.values.astype(np.intp), groups.starts[:-1]
        sums = np.add.reduceat(values[order], firsts, dtype=np.result_type(values, float))
        return coo_array((sums.astype(values.dtype), tuple(map(groups.keys, modes))), shape=self.modes.shape)

    def _check_none_absent(self, coords: Sequence[Array]) -> None:
        """`coords` are distinct and in C order, so the first that is out of step shows an absent entry."""
        count, cells = len(coords[0]), math.prod(self.modes.shape)
        if count == cells:
            return
        rest = np.arange(count + 1)
        expected: list[Array] = []
        for size in self.modes.shape[::-1]:
            rest, positions = np.divmod(rest, size)
            expected.insert(0, positions)
        differs = np.logical_or.reduce([a != b[:-1] for a, b in zip(coords, expected, strict=True)])
        first = np.append(differs, True).argmax()
        example = self.modes.describe_point([positions[first] for positions in expected])
        raise ValueError(
            f"{self.table.name} has no row for {cells - count:,} of the {cells:,} combinations of labels, such as "
            f"{example}. Say what absent rows stand for: "
            f"{ZERO} as for counts, or {MISSING} if their values are unknown{self._odd_label()}"
        )

    def _odd_label(self) -> str:
        """A remark on a rare label that may be a slip: its rows are enough to fill all gaps under the other labels."""
        for labels, positions in zip(self.modes, self.coords, strict=True):
            counts = np.bincount(positions)
            without_it = math.prod(self.modes.shape) // len(labels) * (len(labels) - 1)
            if 2 * counts.min() < np.median(counts) and len(self.rows) >= without_it:
                entry = int(np.argmax(positions == counts.argmin()))
                place = self.table.places([self.rows[entry]])
                label = str(labels.values[positions[entry]])
                return f". Or is the {printable(labels.name)} {label!r} a slip ({place})?"
        return ""
