"""Excel workbooks: the sheet that holds the table, and its columns."""

import io
from contextlib import closing
from itertools import chain
from typing import Any, cast

import pandas as pd

from hosvd._labels.optional import require
from hosvd._labels.tables.cells import clean_text
from hosvd._labels.tables.columns import (
    HEAD_ROWS,
    Layout,
    Row,
    Wanted,
    check_not_reordered,
    layout_by_header,
    layout_by_position,
    likeness,
)
from hosvd._labels.tables.files import File, failing_as
from hosvd._labels.tables.text import is_filler

# pandas reads the older and the open format too, and names the library that it needs for them.
SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")


def read_workbook(file: File, wanted: Wanted, sheet: str | None) -> tuple[pd.DataFrame, Layout]:
    """The wanted columns, indexed by row, from the given sheet or else from the only one that has them."""
    sheets, book = _sheets(file, sheet)
    grids = {name: grid for name, cells in sheets.items() if not (grid := _filled_rows(cells)).empty}
    if not grids:
        raise ValueError(f"{file.name} is empty")
    heads = {name: _head(grid) for name, grid in grids.items()}
    scores = {name: max(likeness(row, wanted) for row in rows) for name, rows in heads.items()}
    if len(rivals := [name for name, score in scores.items() if score[0] or wanted.by_position]) > 1:
        raise ValueError(
            f"{file.name} has the table on several sheets, {rivals}: name one as sheet (--sheet)"
        )
    chosen = max(scores, key=scores.__getitem__)
    if wanted.by_position:
        layout = layout_by_position(heads[chosen], wanted, file.name)
    else:
        layout = layout_by_header(heads[chosen], wanted, file.name, "row")
    grid = grids[chosen].loc[layout.header.number + 1 :]
    for number, *cells in grid[grid.isin(layout.headings[:1]).any(axis=1)].itertuples():
        check_not_reordered(list(map(str, cells)), layout, f"{file.name}, row {number}")
    if book is not None and not wanted.everything:
        _check_formulas(file, book[chosen], layout)
        if wanted.adds_up and wanted.value is not None:
            _check_values(file, book[chosen], layout, wanted.value)
    return grid.iloc[:, list(layout.positions.values())].set_axis(list(layout.positions), axis=1), layout


def _column(sheet: Any, layout: Layout, name: Any) -> list[Any]:
    """The cells below the header in one column of an openpyxl sheet."""
    column = layout.positions[name] + 1
    return [cell for (cell,) in sheet.iter_rows(layout.header.number + 1, None, column, column)]


def _check_formulas(file: File, sheet: Any, layout: Layout) -> None:
    """A formula that no spreadsheet has worked out reads as an empty cell. One that gave "" has the type of text."""
    cells = (cell for name in layout.positions for cell in _column(sheet, layout, name))
    empty = {(cell.row, cell.column) for cell in cells if cell.value is None and cell.data_type == "n"}
    if not empty:
        return
    openpyxl = require("openpyxl", "reading a workbook")
    with closing(openpyxl.load_workbook(io.BytesIO(file.content), read_only=True)) as formulas:
        formulas[sheet.title].reset_dimensions()  # Some programs write a wrong size.
        for cell in chain.from_iterable(formulas[sheet.title].iter_rows()):
            if cell.data_type == "f" and (cell.row, cell.column) in empty:
                raise ValueError(
                    f"{file.name}, row {cell.row}: the formula in {cell.coordinate} has no stored result: open the "
                    "workbook in a spreadsheet program, and save it"
                )


def _check_values(file: File, sheet: Any, layout: Layout, name: Any) -> None:
    """Refuse a value that several rows share, and an error such as #DIV/0!, which pandas would take for a gap."""
    for merged in sheet.merged_cells.ranges:
        is_value = merged.min_col == layout.positions[name] + 1 and merged.min_row > layout.header.number
        if is_value and merged.max_row > merged.min_row and merged.start_cell.value is not None:
            raise ValueError(
                f"{file.name}, row {merged.min_row}: the {name} is merged over {merged.coord}, so it could be that "
                "of each row or their total: unmerge the cells, and give each row its own"
            )
    for cell in _column(sheet, layout, name):
        if cell.data_type == "e" and cell.value != "#N/A":
            raise ValueError(f"{file.name}, row {cell.row}: the {name} {cell.value!r} is not a number")


def _sheets(file: File, sheet: str | None) -> tuple[dict[Any, pd.DataFrame], Any]:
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


def _filled_rows(cells: pd.DataFrame) -> pd.DataFrame:
    """The rows that hold anything, numbered as the spreadsheet shows them."""
    filled = [not is_filler("".join(map(str, row))) for row in cells.itertuples(index=False)]
    return cells.set_axis(range(1, len(cells) + 1)).loc[filled]


def _head(grid: pd.DataFrame) -> list[Row]:
    rows = grid.head(HEAD_ROWS).itertuples()
    return [Row(number, [clean_text(str(cell)) for cell in cells]) for number, *cells in rows]
