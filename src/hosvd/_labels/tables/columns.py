"""Finding a table's header, and the wanted columns in it."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from hosvd._labels.tables.cells import clean_text
from hosvd._runtime.options import check_count

# The header is looked for in this many rows that hold anything, which bounds the time spent on a file that is no
# table. A round number, never tuned.
HEAD_ROWS = 100

# What only sets the words of a heading apart. Signs, units and whatever stands between two digits mean something.
SPACING = r"""[\s\ufeff_#:;,?!*@"'`()\[\]]"""
DECORATION = re.compile(rf"(?<!\d){SPACING}|{SPACING}(?!\d)|\.(?!\d)|(?<=[^\W\d])-(?=[^\W\d])")


@dataclass(frozen=True)
class Wanted:
    """The columns to read, under the names that they get.

    `required` has the heading of each or, for a file without a header, the position of each. The `optional` ones
    are read if the header has them. `value` names the one that holds numbers, where all others hold labels.
    If those are amounts, which a copy would count twice, it `adds_up`.
    With `everything`, all columns are read under their positions, and a header is not told from the data.
    """

    required: Mapping[Any, Any]
    optional: Sequence[str] = ()
    value: Hashable | None = None
    everything: bool = False
    adds_up: bool = False

    @property
    def by_position(self) -> bool:
        return self.everything or {type(column) for column in self.required.values()} == {int}


class Row(NamedTuple):
    """One of the first rows of a file. A line of text is such a row once for each separator that it may have."""

    number: int
    cells: list[str]
    separator: str = ""


class Layout(NamedTuple):
    """Where a file keeps its columns. The data starts after `header`, whose number is 0 if there is none."""

    header: Row
    positions: dict[Any, int]
    width: int

    @property
    def headings(self) -> list[str]:
        return [self.header.cells[position] for position in self.positions.values() if self.header.number]


def headings_of(names: Iterable[Any], columns: Mapping[Any, Any] | None) -> dict[Any, Any]:
    """The heading or position of each of `names`, which is the name itself unless `columns` gives another."""
    if columns is not None and not isinstance(columns, Mapping):
        raise TypeError(f"columns must map modes to headings, such as {{'item': 'movieId'}}, got {columns!r}")
    wanted = {name: (columns or {}).get(name, name) for name in names}
    if stray := [name for name in columns or {} if name not in wanted]:
        raise ValueError(f"columns names {stray}, which are not among the modes {list(wanted)}")
    if all(isinstance(column, str) for column in (columns or {}).values()):
        return wanted
    if headed := [name for name, column in wanted.items() if isinstance(column, str)]:
        raise ValueError(
            f"columns (--column) must give positions to all modes or to none: {headed} have none"
        )
    return {
        name: check_count(f"the position of {name!r} in columns", column, minimum=0)
        for name, column in wanted.items()
    }


def plain(heading: object) -> str:
    """A heading without its letter case and spacing. "CD4+" and "CD4-" stay apart, as do "1.0" and "10"."""
    return DECORATION.sub("", str(heading).casefold()) or str(heading)


def matching_columns(name: object, headings: Sequence[object]) -> list[int]:
    """The positions of the headings that match `name`, by the first of three rules that matches any.

    The rules are: exactly; apart from case and spacing (" User "); and with "id" appended
    ("user_id").
    """
    exact = [position for position, heading in enumerate(headings) if heading == name]
    plain_headings = [plain(heading) for heading in headings]
    loose, with_id = (
        [position for position, heading in enumerate(plain_headings) if heading == wanted]
        for wanted in (plain(name), plain(name) + "id")
    )
    return exact or loose or with_id


def find_column(name: object, headings: Sequence[object], table: str) -> int | None:
    positions = matching_columns(name, headings)
    if len(positions) > 1:
        rivals = [headings[position] for position in positions]
        raise ValueError(f"{table} has several columns that could be {name!r}, {rivals}: rename all but one")
    return positions[0] if positions else None


def locate(wanted: Wanted, headings: Sequence[object], table: str) -> tuple[dict[Any, int], list[Any]]:
    """The position of each wanted column that is among `headings`, and the required headings that are not."""
    found = {name: find_column(heading, headings, table) for name, heading in wanted.required.items()}
    absent = [wanted.required[name] for name, position in found.items() if position is None]
    for name in wanted.optional:
        if (position := find_column(name, headings, table)) not in found.values():
            found[name] = position
    return _distinct({name: at for name, at in found.items() if at is not None}, table), absent


def repeats_header(cells: Sequence[str], layout: Layout, wanted: Wanted, place: str) -> bool:
    """Whether a row is the header again, as in tables that were joined. It is refused if its columns differ."""
    headings = dict(zip(layout.positions, layout.headings, strict=True))
    found = {name: clean_text(cells[at]) if at < len(cells) else "" for name, at in layout.positions.items()}
    same_labels = all(found[name] == headings[name] for name in found if name != wanted.value)
    if all(plain(found[name]) == plain(headings[name]) for name in found):
        return same_labels
    if len(headings) > 1 and set(map(plain, headings.values())) <= set(map(plain, cells)):
        fault = f"the columns in another order, {list(cells[:12])}"
    elif same_labels:
        fault = f"{found[wanted.value]!r} where the first has {headings[wanted.value]!r}"
    else:
        return False
    raise ValueError(f"{place}: a second header has {fault}: give the joined tables the same columns")


def _distinct(positions: dict[Any, int], table: str) -> dict[Any, int]:
    if len(set(positions.values())) < len(positions):
        raise ValueError(f"columns gives one column of {table} to several modes: {positions}")
    return positions


def likeness(row: Row, wanted: Wanted) -> tuple[int, ...]:
    """How much a row looks like the header. The first item says whether it has all required headings."""
    cells, names = set(map(plain, row.cells)), map(plain, [*wanted.required.values(), *wanted.optional])
    found = [name in cells or name + "id" in cells for name in names]
    has_required = all(found[: len(wanted.required)])
    # A title may contain the header's words too, so a line that is split by spaces ranks lower.
    return has_required, any(found), row.separator != " ", len(row.cells) > 1, sum(found)


def layout_by_header(rows: Iterable[Row], wanted: Wanted, table: str, unit: str) -> Layout:
    """Take for the header the first of the rows that best match the wanted headings."""
    header = max(rows, key=lambda row: likeness(row, wanted), default=Row(0, [], ","))
    positions, absent = locate(wanted, header.cells, table)
    if absent:
        seen = f"{unit} {header.number} has {[cell[:40] for cell in header.cells[:12]]}"
        example = {name: position for position, name in enumerate(wanted.required)}
        raise ValueError(
            f"{table} has no header with the columns {absent}; {seen}. In columns (--column), give each "
            f"mode's heading or, if the file has no header, its position: {example}"
        )
    return Layout(header, positions, len(header.cells))


def layout_by_position(rows: Sequence[Row], wanted: Wanted, table: str) -> Layout:
    """The layout for columns that are given by number. A header is skipped if one is recognised."""
    positions, widths = _distinct(dict(wanted.required), table), [len(row.cells) for row in rows]
    width = max(widths, key=lambda cells: (widths.count(cells), cells), default=0)
    if wanted.everything:
        top = Row(0, _top_row(rows, width), rows[0].separator if rows else ",")
        return Layout(top, {position: position for position in range(width)}, width)
    if max(positions.values()) >= width:
        raise ValueError(f"{table} has {width} columns, too few for the positions {positions}, from 0")
    for row in rows:
        cells = [row.cells[position] for position in positions.values() if position < len(row.cells)]
        if len(cells) == len(positions) and all(cells):  # The first full row is either a header or data.
            named = sum(
                bool(matching_columns(name, [cell])) for name, cell in zip(positions, cells, strict=True)
            )
            if 2 * named > len(positions):
                return Layout(row, positions, width)
            break
    return Layout(Row(0, [], rows[0].separator), positions, width)


def _top_row(rows: Sequence[Row], width: int) -> list[str]:
    """The cells of the first row below any title, which are the headings if the table has any."""
    for row, below in zip(rows, [*rows[1:], None], strict=False):
        if len(row.cells) == width and (sum(map(bool, row.cells)) > 1 or all(row.cells[1:])):
            return row.cells
        # R's write.table puts no cell at all above its row numbers.
        if below and 1 < len(row.cells) == len(below.cells) - 1 == width - 1 and below.cells[0].isdigit():
            return ["", *row.cells]
    return [""] * width
