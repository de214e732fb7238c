"""Excel workbooks: the sheet that holds the table, and its columns."""

import io
from typing import Any, cast

import pandas as pd

from hosvd._labels.optional import require
from hosvd._labels.tables.cells import clean_text
from hosvd._labels.tables.columns import (
    HEAD_ROWS,
    Layout,
    Row,
    Wanted,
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
    sheets = _sheets(file, sheet)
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
    return grid.iloc[:, list(layout.positions.values())].set_axis(list(layout.positions), axis=1), layout


def _sheets(file: File, sheet: str | None) -> dict[Any, pd.DataFrame]:
    """The cells of one sheet, or of all. A label that is merged down over several rows holds for each of them."""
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
    return sheets


def _filled_rows(cells: pd.DataFrame) -> pd.DataFrame:
    """The rows that hold anything, numbered as the spreadsheet shows them."""
    filled = [not is_filler("".join(map(str, row))) for row in cells.itertuples(index=False)]
    return cells.set_axis(range(1, len(cells) + 1)).loc[filled]


def _head(grid: pd.DataFrame) -> list[Row]:
    rows = grid.head(HEAD_ROWS).itertuples()
    return [Row(number, [clean_text(str(cell)) for cell in cells]) for number, *cells in rows]
