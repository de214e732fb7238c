"""Reading tables of taggings from files."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd

from hosvd._labels.labels import LabelWarning
from hosvd._labels.tables.columns import Wanted, headings_of
from hosvd._labels.tables.reader import Format, read_file
from hosvd._runtime.convergence import warn_caller
from hosvd._runtime.options import check_flag
from hosvd._runtime.typing import PathLike
from hosvd.tags._names import Choice, as_text, with_names
from hosvd.tags._spelling import TAG, folded, one_tag_per_row, refuse_lists, tags_in
from hosvd.tags._times import check_time, parse_times

DEFAULT_MODES = ("user", "item", "tag")

Columns: TypeAlias = Mapping[str, str | int]


def check_modes(modes: Iterable[str]) -> tuple[str, ...]:
    names = tuple(modes) if isinstance(modes, Iterable) and not isinstance(modes, str | set) else None
    if names is None or not all(isinstance(name, str) for name in names):
        raise TypeError(f"modes must be a list of column names, such as {DEFAULT_MODES}, got {modes!r}")
    if len(names) < 2 or len(set(names)) < len(names):
        raise ValueError(f"modes must name two or more different columns, got {modes!r}")
    return names


def read_taggings(
    path: PathLike,
    *,
    columns: Columns | None = None,
    modes: Sequence[str] | None = None,
    time: str | None = None,
    names: Mapping[str, PathLike] | None = None,
    name_columns: Mapping[str, Choice] | None = None,
    split: str | Literal[False] | None = None,
    fold_case: bool = True,
    verbatim: bool = False,
    separator: str | None = None,
    encoding: str | None = None,
    quoted: bool = True,
    sheet: str | None = None,
) -> pd.DataFrame:
    """Read who tagged what with which word from a file of delimited text, Parquet, Excel or JSON Lines.

    Labels stay text ("NA", "007"), without the white space around them. The header may stand below a title.
    Its letter case, spaces and punctuation do not matter, and "userID" serves for "user". Empty rows are
    skipped.

    Parameters
    ----------
    path : str or path-like
        The file, which may be compressed (`.gz`, `.bz2`, `.xz`, `.zip`).
    columns : dict of str to str or int, optional
        The heading of each mode that has another name in the file. For a file without a header, the position
        of every mode, from 0.
    modes : sequence of str, optional
        The columns to return. By default these are user, item and tag. With `columns`, they are its keys and
        those of the three that the file has.
    time : str, optional
        A further column to return, with each tagging's time as a number or a date. `columns` may give its heading.
    names : dict of str to path-like, optional
        For each mode that holds ids, a file of id and name. Its columns are found by their headings, such as "movieId"
        and "title". An id without a name stays as it is, and ids that share a name become "name (id)".
    name_columns : dict of str to pair of str or int, optional
        For a file in `names` whose columns are in doubt, the headings or positions of the id and the name.
    split : str or False, optional
        What separates several tags in a cell of the mode "tag", such as ",". False takes each cell for one tag. So does
        the default, but it refuses a file whose cells are plainly lists.
    fold_case : bool
        Give the labels of the mode "tag" that differ only in letter case their commonest spelling.
    verbatim : bool
        Keep the spaces around labels, and their accents as they are stored. `update` and `forget` read files so if
        the model has labels that differ only in those.
    separator : str, optional
        One character. By default it is found among comma, tab, semicolon, bar and space. It also holds for the files in
        `names`, unless another suits them better.
    encoding : str, optional
        The encoding of the file, and of any file in `names` that is not in Unicode. By default Unicode is
        detected, and otherwise a code page of Windows is guessed.
    quoted : bool
        If False, quotation marks are part of the labels, in `names` too.
    sheet : str, optional
        The sheet of a workbook, if several have the columns.

    Returns
    -------
    pandas.DataFrame of shape (taggings, modes)
        A column of text for each mode, and then any `time`. ``attrs["incomplete_rows"]`` counts the rows left out.

    Raises
    ------
    OSError
        If a file cannot be opened.
    ValueError
        If a file is ambiguous, damaged or without taggings. The message names the cause.

    Warns
    -----
    LabelWarning
        If rows lack a label. They are left out, and the warning counts them.
    UnicodeWarning
        If a code page was guessed. The warning shows a line as it was read.

    See Also
    --------
    TagRecommender.fit, evaluate : These take the table, or call this function if given a path.

    Notes
    -----
    Parquet, Excel and polars frames need the `tables` extra.

    Cells are plainly lists if a fifth or more have a comma, semicolon or bar, and their pieces recur or vary in
    number. Lists separated by spaces are not noticed. `split` also reads ``['jazz', 'piano']``, and a list in Parquet
    or JSON needs no option.

    In a file of `names`, the id is under the taggings' own heading or "id", or else in the one column that lists the
    ids. The name is under a heading such as "name", "title" or "movieName", or is the only other column and has
    words. Row numbers from pandas or R are skipped. Without a header, the id comes first and the name second.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from hosvd.tags import read_taggings
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "tags.csv")
    ...     _ = path.write_text("Films of the week\\n\\nUser;Film;Tag\\nada;007;spies\\n")
    ...     read_taggings(path, columns={"item": "film"}).to_dict("records")
    [{'user': 'ada', 'item': '007', 'tag': 'spies'}]
    """
    if names is not None and not isinstance(names, Mapping):
        raise TypeError(f"names must map modes to files, such as {{'item': 'movies.csv'}}, got {names!r}")
    if name_columns is not None and not (
        isinstance(name_columns, Mapping) and set(name_columns) <= set(names or {})
    ):
        raise ValueError(f"name_columns must map modes of names to two columns each, got {name_columns!r}")
    if not (split is None or split is False or (isinstance(split, str) and split)):
        raise ValueError(f"split must be what separates tags, such as ',', or False, got {split!r}")
    check_flag("fold_case", fold_case)
    format = Format(separator, encoding, quoted, sheet, verbatim=check_flag("verbatim", verbatim))
    given = [name for name in columns if name != time] if isinstance(columns, Mapping) else []
    required = check_modes(modes) if modes is not None else tuple(given or DEFAULT_MODES)
    optional = [mode for mode in DEFAULT_MODES if modes is None and mode not in required]
    check_time(time, (*required, *optional))
    headings = headings_of(required if time is None else [*required, time], columns)
    table = read_file(path, Wanted(headings, optional, time), format)
    found = [name for name in table.frame if name != time]
    if TAG in found:
        table = one_tag_per_row(table, split or None)
    elif split:
        raise ValueError(
            f"split applies to the mode {TAG!r}: give its heading in columns (--column {TAG}=HEADING)"
        )
    complete = table.coded(found)[1]
    if modes is None:
        found = [*(m for m in DEFAULT_MODES if m in found), *(m for m in found if m not in DEFAULT_MODES)]
    frame = as_text(table.frame.loc[complete, found])
    if TAG in found and split is None:
        refuse_lists(frame[TAG], table.name)
    names_format = replace(format, sheet=None, or_unicode=True)
    for mode, source in (names or {}).items():
        if mode not in frame:
            raise ValueError(f"names is given for {mode!r}, which is not one of the modes {list(frame)}")
        choice = (name_columns or {}).get(mode)
        frame[mode] = with_names(frame[mode], headings.get(mode, mode), source, names_format, choice)
    if TAG in found and fold_case:
        frame[TAG] = folded(frame[TAG])
    if time is not None:
        frame[time] = parse_times(table.frame[time][complete]).array
    frame.attrs["incomplete_rows"] = int(np.count_nonzero(~complete))
    return frame


def read_queries(
    path: PathLike,
    modes: Sequence[str],
    columns: Columns,
    format: Format,
    fixed: Mapping[str, str],
    split: str | None,
) -> pd.DataFrame:
    """Read a table of queries, with those of `modes` that the file has. Rows that lack a label are kept.

    `fixed` maps modes to a label that every query gets. The last mode holds the tags that a query has already, which
    `split` separates.
    """
    if stray := [mode for mode in columns if mode not in modes]:
        raise ValueError(f"a query cannot give {stray[0]!r}: this model takes {', '.join(modes)}")
    optional = [mode for mode in modes if mode not in columns]
    table = read_file(path, Wanted(headings_of(columns, columns), optional), format)
    *context, target = modes
    if not (found := [str(mode) for mode in table.frame if mode != target]):
        raise ValueError(
            f"{table.name} has no header with any of the columns {context}: name them in columns"
        )
    queries = as_text(table.frame[found]).assign(**fixed)
    if target in table.frame:
        queries[target] = pd.Series(
            [tags_in(cell, split) for cell in table.frame[target].tolist()], dtype=object
        )
    if table.width > table.frame.shape[1] and (absent := [mode for mode in context if mode not in queries]):
        message = f"{table.name} has no column for {absent}: answering without, unless --column names one"
        warn_caller(message, LabelWarning)
    return queries
