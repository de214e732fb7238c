"""Reading tables of taggings from delimited text files."""

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from hosvd._labels.labels import LabelWarning
from hosvd._runtime.options import check_count, check_flag
from hosvd._runtime.typing import PathLike
from hosvd.tags._tables.columns import DEFAULT_MODES, check_modes
from hosvd.tags._tables.text_table import Columns, TextTable


def read_taggings(
    path: PathLike,
    *,
    columns: Columns | None = None,
    modes: Sequence[str] | None = None,
    names: Mapping[str, PathLike] | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    quoted: bool = True,
) -> pd.DataFrame:
    """Read who tagged what with which word from a delimited text file.

    Labels stay text ("NA", "007"), without the white space around them. The header may stand below a title.
    Its letter case, spaces and punctuation do not matter, and "userID" serves for "user". Empty rows are
    skipped.

    Parameters
    ----------
    path : str or path-like
        The file, which may be compressed (`.gz`, `.bz2`, `.xz`).
    columns : dict of str to str or int, optional
        The heading of each mode that has another name in the file. For a file without a header, the position
        of every mode, from 0.
    modes : sequence of str, optional
        The columns to return. By default these are user, item and tag. With `columns`, they are its keys and
        those of the three that the file has.
    names : dict of str to path-like, optional
        For each mode that holds ids, a file whose first two columns are id and name. An id without a name
        stays as it is, and ids that share a name become "name (id)".
    separator : str, optional
        One character. By default it is detected among tab, semicolon, bar, comma and space.
    encoding : str, optional
        The encoding of the file, and of any file in `names` that is not in Unicode. By default Unicode is
        detected, and otherwise a code page of Windows is guessed.
    quoted : bool
        If False, quotation marks are part of the labels, in `names` too.

    Returns
    -------
    pandas.DataFrame of shape (taggings, modes)
        A column of text for each mode. ``attrs["incomplete_rows"]`` is the number of rows left out.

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
    check_flag("quoted", quoted)
    if names is not None and not isinstance(names, Mapping):
        raise TypeError(f"names must map modes to files, such as {{'item': 'movies.csv'}}, got {names!r}")
    wanted, optional = _wanted_columns(columns, modes)
    file = TextTable.open(path, encoding, quoted)
    frame, incomplete = file.read(file.layout(wanted, optional, separator))
    if frame.empty:
        raise ValueError(f"{file.name} has no row with a label in each of the columns {list(frame)}")
    if modes is None:
        frame = frame[
            [*(m for m in DEFAULT_MODES if m in frame), *(m for m in frame if m not in DEFAULT_MODES)]
        ]
    for mode, source in (names or {}).items():
        if mode not in frame:
            raise ValueError(f"names is given for {mode!r}, which is not one of the modes {list(frame)}")
        frame[mode] = _named(frame[mode], TextTable.open(source, encoding, quoted, or_unicode=True))
    if incomplete:
        lines = ", ".join(map(str, incomplete[:5])) + (", ..." if len(incomplete) > 5 else "")
        total = len(frame) + len(incomplete)
        message = (
            f"{file.name}: left out {len(incomplete)} of {total} rows with a missing label (line {lines})"
        )
        warnings.warn(message, LabelWarning, stacklevel=2)
    frame.attrs["incomplete_rows"] = len(incomplete)
    return frame


def read_queries(
    path: PathLike,
    modes: Sequence[str],
    columns: Columns,
    separator: str | None,
    encoding: str | None,
    quoted: bool,
    fixed: Mapping[str, str],
) -> pd.DataFrame:
    """Read a table of queries, with those of `modes` that the file has. Rows that lack a label are kept.

    `fixed` maps modes to a label that every query gets.
    """
    file = TextTable.open(path, encoding, quoted)
    if stray := [mode for mode in columns if mode not in modes]:
        raise ValueError(f"a query cannot give {stray[0]!r}: this model takes {', '.join(modes)}")
    wanted = _wanted_columns(columns, None)[0] if columns else {}
    layout = file.layout(wanted, [mode for mode in modes if mode not in wanted], separator)
    if not layout.positions:
        raise ValueError(
            f"{file.name} has no header with any of the columns {list(modes)}: name them in columns"
        )
    queries = file.read(layout, keep_incomplete=True)[0].assign(**fixed)
    if layout.width > len(layout.positions) and (absent := [mode for mode in modes if mode not in queries]):
        message = f"{file.name} has no column for {absent}: answering without, unless --column names one"
        warnings.warn(message, LabelWarning, stacklevel=2)
    return queries


def _wanted_columns(columns: Columns | None, modes: Sequence[str] | None) -> tuple[Columns, list[str]]:
    """The heading or position of each mode that the file must have, and the modes that it may have."""
    if columns is not None and not isinstance(columns, Mapping):
        raise TypeError(f"columns must map modes to headings, such as {{'item': 'movieId'}}, got {columns!r}")
    given = dict(columns or {})
    required = check_modes(modes) if modes is not None else tuple(given) or DEFAULT_MODES
    if stray := [mode for mode in given if mode not in required]:
        raise ValueError(f"columns names {stray}, which are not among the modes {list(required)}")
    wanted = {mode: given.get(mode, mode) for mode in required}
    if not all(isinstance(column, str) for column in wanted.values()):
        if headed := [mode for mode, column in wanted.items() if isinstance(column, str)]:
            raise ValueError(
                f"columns (--column) must give positions to all modes or to none: {headed} have none"
            )
        wanted = {
            mode: check_count(f"the position of {mode!r} in columns", column, minimum=0)
            for mode, column in wanted.items()
        }
    return wanted, [mode for mode in DEFAULT_MODES if modes is None and mode not in wanted]


def _named(ids: "pd.Series[Any]", file: TextTable) -> "pd.Series[Any]":
    """Replace `ids` by their names from `file`."""
    table = file.read(file.layout_by_position({"id": 0, "name": 1}, None))[0].drop_duplicates()
    table = table[table["id"].isin(ids)]
    if table.empty:
        raise ValueError(
            f"{file.name} names no {ids.name}: its first column must hold ids such as {ids.iloc[0]!r}"
        )
    if (repeated := table["id"].duplicated()).any():
        raise ValueError(f"{file.name} gives several names for the id {table['id'][repeated].iloc[0]!r}")
    name_of = {label: label for label in ids.unique()} | dict(zip(table["id"], table["name"], strict=True))
    uses = Counter(name_of.values())
    return ids.map(
        {label: f"{name} ({label})" if uses[name] > 1 else name for label, name in name_of.items()}
    )
