"""Files that give ids their names."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, TypeAlias

import pandas as pd

from hosvd._labels.labels import factorize
from hosvd._labels.tables.cells import spelled, typed_labels
from hosvd._labels.tables.columns import Wanted, find_column, plain
from hosvd._labels.tables.reader import Format, Table, read_file
from hosvd._runtime.typing import PathLike

# The headings, or the positions from 0, of the id and the name.
Choice: TypeAlias = Sequence[str] | Sequence[int]

# What pandas, polars and R put above the row numbers that they save, as `plain` spells it.
INDEX_HEADINGS = ("", "unnamed0", "index", "x", "1")
NAME_HEADINGS = ("name", "title", "label")


def as_text(frame: pd.DataFrame) -> pd.DataFrame:
    """Every label as text, and a missing one as the empty text. A workbook or a Parquet file may hold numbers."""
    texts = {}
    for mode, column in frame.items():
        codes, labels = factorize(mode, column)
        texts[mode] = pd.Index([*map(spelled, labels.tolist()), ""], dtype=str).take(codes).array
    return pd.DataFrame(texts, copy=False)


def with_names(
    ids: "pd.Series[Any]", heading: object, path: PathLike, format: Format, choice: Choice | None
) -> "pd.Series[Any]":
    """Replace `ids`, whose column in the taggings has this `heading`, by their names from a file."""
    file, used = read_file(path, Wanted({}, everything=True), format), ids.unique()
    if file.width < 2:
        raise ValueError(f"{file.name} needs two columns, of id and name: if it has them, give its separator")
    mode = str(ids.name)
    id_at, name_at = (
        _find_columns(file, mode, plain(heading), set(used)) if choice is None else _chosen(file, choice)
    )
    table = as_text(file.frame[[id_at, name_at]].dropna().set_axis(["id", "name"], axis=1)).drop_duplicates()
    # Names that are shared count over the whole file, so that an id gets one label in every batch of taggings.
    uses = Counter([*table["name"].tolist(), *set(used).difference(table["id"].tolist())])
    table = table[table["id"].isin(used)]
    if table.empty:
        raise ValueError(
            f"{file.name} names no {mode}: column {id_at} must hold ids such as {ids.iloc[0]!r}, and column {name_at} "
            "their names. " + _how_to_choose(file, mode)
        )
    if (repeated := table["id"].duplicated()).any():
        raise ValueError(f"{file.name} gives several names for the id {table['id'][repeated].iloc[0]!r}")
    name_of = {label: label for label in used} | dict(zip(table["id"], table["name"], strict=True))
    return ids.map(
        {label: f"{name} ({label})" if uses[name] > 1 else name for label, name in name_of.items()}
    )


def _how_to_choose(file: Table, mode: str) -> str:
    return (
        f"Its columns begin {[cell[:40] for cell in file.top[:12]]}: give the headings or positions of two, as "
        f"name_columns={{{mode!r}: (id, name)}} (--name-columns {mode}=ID,NAME)"
    )


def _chosen(file: Table, choice: Choice) -> list[int]:
    found = [find_column(at, file.top, file.name) if isinstance(at, str) else at for at in choice]
    positions = [at for at in found if at is not None and at in range(file.width)]
    if len(found) != 2 or len(set(positions)) != 2:
        raise ValueError(
            f"name_columns must be two of the columns {list(file.top)} of {file.name}, got {choice!r}"
        )
    return positions


def _find_columns(file: Table, mode: str, heading: str, used: set[str]) -> tuple[int, int]:
    """The positions of id and name: by their headings, or else by order or content where that leaves no doubt."""
    headings, own = [plain(cell) for cell in file.top], plain(mode)
    columns = list(range(file.width))
    while len(columns) > 2 and headings[columns[0]] in INDEX_HEADINGS and not file.top[0].isdigit():
        columns.pop(0)

    def headed(names: Sequence[str], among: Sequence[int]) -> list[int]:
        """The columns with the first of `names` that any has."""
        return next(filter(None, ([at for at in among if headings[at] == name] for name in names)), [])

    def cells(at: int) -> list[str]:
        return [spelled(cell) for cell in file.frame[at].dropna().tolist() if str(cell) != file.top[at]]

    def has_words(at: int) -> bool:
        return typed_labels(pd.Index(cells(at))).inferred_type == "string"

    first = file.top[columns[0]]
    if first in used or first.isdigit():
        # There is no header. A second column of numbers or dates, beside further ones, is hardly the names.
        ids, names = [0], [1] if file.width == 2 or has_words(1) else []
    else:
        stems = [heading.removesuffix("id"), own]
        ids = headed([*(f"{stem}id" for stem in stems), "id"], columns)
        if not ids:
            # Another heading may be that of a foreign key, such as "owner_id". So the ids are told by their cells.
            ruled_out = [*headed(NAME_HEADINGS, columns), *(at for at in columns if file.top[at] in used)]
            ids = [at for at in columns if at not in ruled_out and not used.isdisjoint(cells(at))]
            if len(ids) > 1:
                ids = [at for at in ids if len(found := cells(at)) == len(set(found))]
            if [at for at in ids if headings[at].endswith("id")] == columns[:1]:
                ids = columns[:1]
        stems += [headings[at].removesuffix("id") for at in ids]
        titles = [stem + word for stem in stems if stem for word in (*NAME_HEADINGS, "value")]
        others = [at for at in columns if at not in ids]
        names = headed([*titles, *NAME_HEADINGS, *filter(None, stems)], others)
        if not names and len(others) == 1 and has_words(others[0]):
            names = others
    if len(ids) == len(names) == 1:
        return ids[0], names[0]
    raise ValueError(
        f"{file.name} does not show which columns hold the id, such as {min(used)!r}, and the name. "
        + _how_to_choose(file, mode)
    )
