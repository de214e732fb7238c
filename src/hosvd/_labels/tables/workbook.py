"""Excel workbooks: the sheet that holds the table, and its columns."""

import io
import re
from contextlib import closing
from itertools import chain
from typing import Any, cast
from zipfile import ZipFile

import pandas as pd

from hosvd._labels.tables.cells import clean_text, is_filler
from hosvd._labels.tables.columns import (
    HEAD_ROWS,
    Layout,
    Row,
    Wanted,
    layout_by_header,
    layout_by_position,
    likeness,
    repeats_header,
)
from hosvd._labels.tables.files import TableFile, failing_as
from hosvd._runtime.optional import require
from hosvd._runtime.text import printable

# pandas reads the older and the open format too, and names the library that it needs for them.
SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")


def read_workbook(file: TableFile, wanted: Wanted, sheet: str | None) -> tuple[pd.DataFrame, Layout]:
    """The wanted columns, indexed by row, from the given sheet or else from the only one that has them."""
    sheets, book = _sheets(file, sheet)
    filled = {name: rows for name, cells in sheets.items() if (rows := _filled_rows(cells))}
    if not filled:
        raise ValueError(f"{file.name} is empty")
    scores = {name: max(likeness(row, wanted) for row in rows[:HEAD_ROWS]) for name, rows in filled.items()}
    if len(rivals := [name for name, score in scores.items() if score[0] or wanted.by_position]) > 1:
        raise ValueError(
            f"{file.name} has the table on several sheets, {rivals}: name one as sheet (--sheet)"
        )
    rows = filled[chosen := max(scores, key=scores.__getitem__)]
    if wanted.by_position:
        layout = layout_by_position(rows[:HEAD_ROWS], wanted, file.name)
    else:
        layout = layout_by_header(rows[:HEAD_ROWS], wanted, file.name, "row")
    numbers, first = [], set(layout.headings[:1])
    for number, cells, _ in (row for row in rows if row.number > layout.header.number):
        if first.isdisjoint(cells) or not repeats_header(cells, layout, wanted, f"{file.name}, row {number}"):
            numbers.append(number)
    if book is not None and not wanted.everything:
        _check_formulas(file, book[chosen], layout)
        if wanted.adds_up and wanted.value is not None:
            _check_values(file, book[chosen], layout, wanted.value)
    grid = sheets[chosen].iloc[[number - 1 for number in numbers], list(layout.positions.values())]
    return grid.set_axis(numbers).set_axis(list(layout.positions), axis=1), layout


def _column(sheet: Any, layout: Layout, name: Any) -> list[Any]:
    """The cells below the header in one column of an openpyxl sheet."""
    column = layout.positions[name] + 1
    return [cell for (cell,) in sheet.iter_rows(layout.header.number + 1, None, column, column)]


def _check_formulas(file: TableFile, sheet: Any, layout: Layout) -> None:
    """A formula that no spreadsheet has worked out reads as an empty cell. One that gave "" has the type of text.

    XlsxWriter stores 0 for it instead, and asks for the workbook to be calculated when it is opened. openpyxl would
    report that request for every workbook.
    """
    with ZipFile(io.BytesIO(file.content)) as archive:
        parts = (archive.read(name) for name in archive.namelist() if name.endswith("workbook.xml"))
        blanks = (None, 0) if re.search(rb"fullCalcOnLoad=.(1|true)", b"".join(parts)) else (None,)
    cells = (cell for name in layout.positions for cell in _column(sheet, layout, name))
    empty = {(cell.row, cell.column) for cell in cells if cell.value in blanks and cell.data_type == "n"}
    if not empty:
        return
    openpyxl = require("openpyxl", "reading a workbook")
    with closing(openpyxl.load_workbook(io.BytesIO(file.content), read_only=True)) as formulas:
        formulas[sheet.title].reset_dimensions()  # Some programs write a wrong size.
        for cell in chain.from_iterable(formulas[sheet.title].iter_rows()):
            if cell.data_type == "f" and (cell.row, cell.column) in empty:
                raise ValueError(
                    f"{file.name}, row {cell.row}: the formula in {cell.coordinate} has no stored result: open the "
                    "workbook in a spreadsheet program, recalculate it, and save it"
                )


def _check_values(file: TableFile, sheet: Any, layout: Layout, name: Any) -> None:
    """Refuse a value that several rows share, and an error such as #DIV/0!, which pandas would take for a gap."""
    for merged in sheet.merged_cells.ranges:
        is_value = merged.min_col == layout.positions[name] + 1 and merged.min_row > layout.header.number
        if is_value and merged.max_row > merged.min_row and merged.start_cell.value is not None:
            raise ValueError(
                f"{file.name}, row {merged.min_row}: the {printable(name)} is merged over {merged.coord}, so it could "
                "be that of each row or their total: unmerge the cells, and give each row its own"
            )
    for cell in _column(sheet, layout, name):
        if cell.data_type == "e" and cell.value != "#N/A":
            raise ValueError(
                f"{file.name}, row {cell.row}: the {printable(name)} {cell.value!r} is not a number"
            )


def _sheets(file: TableFile, sheet: str | None) -> tuple[dict[Any, pd.DataFrame], Any]:
    """The cells of one sheet, or of all, and openpyxl's workbook if that read them.

    A label that is merged down over several rows holds for each of them.
    """
    if is_xlsx := file.suffix in (".xlsx", ".xlsm"):
        require("openpyxl", "reading a workbook")
    # openpyxl sees merged cells only if it loads the whole workbook.
    options = {"read_only": False} if is_xlsx else {}
    with (
        failing_as(f"{file.name} cannot be read as a workbook"),
        pd.ExcelFile(io.BytesIO(file.content), engine_kwargs=options) as book,
    ):
        sheets = pd.read_excel(
            book, None if sheet is None else [sheet], header=None, dtype=object, na_filter=False
        )
        for name, cells in sheets.items() if is_xlsx else ():
            for merged in cast(Any, book.book)[name].merged_cells.ranges:
                top, column = merged.min_row - 1, merged.min_col - 1
                if top < len(cells) and column < cells.shape[1]:
                    cells.iloc[top : merged.max_row, column] = cells.iloc[top, column]
    return sheets, book.book if is_xlsx else None


def _filled_rows(cells: pd.DataFrame) -> list[Row]:
    """The rows that hold anything, as text, numbered as the spreadsheet shows them."""
    rows = ([clean_text(str(cell)) for cell in row] for row in cells.itertuples(index=False))
    return [Row(number, row) for number, row in enumerate(rows, 1) if not is_filler("".join(row))]
