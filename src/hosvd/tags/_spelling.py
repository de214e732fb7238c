"""Tags as people type them: several in one cell, and in any letter case."""

import re
from collections import Counter
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hosvd._labels.labels import UNKNOWN, Labels
from hosvd._labels.tables.cells import clean_labels, clean_text
from hosvd._labels.tables.reader import Table
from hosvd._runtime.typing import Array

# Only the mode of this name is split and folded. Other labels may be ids, in which case matters.
TAG = "tag"
LIST_MARKS = ",;|"
# A member of a list in brackets. Commas between quotation marks belong to it.
LIST_MEMBER = re.compile(r"""\s*(?:'([^']*)'\s*|"([^"]*)"\s*|([^,]+))(?:,|$)""")
# A mark is not suspected of separating tags if a smaller share of the rows has it. Tags that really hold one are far
# rarer: under 1 in 100 rows of Last.fm and of MovieLens.
LEAST_SHARE = 0.2


def tags_in(cell: Any, mark: str | None) -> list[object]:
    """The tags in a cell, which may be a list, or a text in which `mark` separates them."""
    if pd.api.types.is_list_like(cell, allow_sets=False) and not isinstance(cell, dict):
        return list(cell)
    if not mark or not isinstance(cell, str):
        return [cell]
    # pandas and databases write a list into a text file as ['jazz', 'piano'] or {jazz,piano}.
    if mark.strip() == "," and cell[:1] + cell[-1:] in ("[]", "{}"):
        pieces = ["".join(forms) for forms in LIST_MEMBER.findall(cell[1:-1])]
    else:
        pieces = cell.split(mark)
    return list(filter(None, map(clean_text, pieces)))


def one_tag_per_row(table: Table, mark: str | None) -> Table:
    """Give each tag of a cell its own row, which keeps the number of its line."""
    column = table.frame[TAG]
    # The reader makes text categorical, so a column that is left with objects holds lists.
    if not mark and (column.dtype.kind != "O" or isinstance(column.dtype, pd.CategoricalDtype)):
        return table
    lists = pd.Series([tags_in(cell, mark) for cell in column.tolist()], dtype=object)
    frame = table.frame.assign(**{TAG: lists.array}).explode(TAG)
    return replace(table, frame=frame.assign(**{TAG: clean_labels(frame[TAG]).array}))


def refuse_lists(tags: "pd.Series[Any]", name: str) -> None:
    """Raise an error if the cells are plainly lists of tags.

    They are if many have one mark, and either their pieces recur in other cells, or most cells have the mark and
    their numbers of pieces vary.
    """
    uses = tags.value_counts(sort=False)
    cells: list[str] = uses.index.tolist()
    for mark in LIST_MARKS:
        marked = np.array([mark in cell for cell in cells])
        share = uses[marked].sum() / len(tags)
        if share < LEAST_SHARE or marked.sum() < 2:
            continue
        pieces = {cell: set(tags_in(cell, mark)) for cell in cells}
        homes = Counter(piece for found in pieces.values() for piece in found)
        lists = {cell: found for cell, found in pieces.items() if len(found) > 1}
        recurring = sum(any(homes[piece] > 1 for piece in found) for found in lists.values())
        if 2 * recurring > len(lists) or (share > 0.5 and len(set(map(len, lists.values()))) > 1):
            raise ValueError(
                f"{name} seems to have several tags in a cell, such as {next(iter(lists))[:80]!r}: read it with "
                f"split={mark!r} (--split {mark!r}), or with split=False (--no-split) if each cell is one tag"
            )


def folded(tags: "pd.Series[Any]", counts: Array | None = None) -> "pd.Series[Any]":
    """Tags that differ only in letter case, under their commonest spelling. In a tie, lower case wins.

    Each row counts once, unless it has `counts`. No tag may be missing.
    """
    codes, distinct = pd.factorize(tags)
    spellings = distinct.tolist()
    uses = np.bincount(codes, counts).tolist()
    texts = [code for code, tag in enumerate(spellings) if isinstance(tag, str)]
    ranked = sorted(texts, key=lambda code: (uses[code], spellings[code]))
    best = {spellings[code].casefold(): code for code in ranked}
    if len(best) == len(texts):
        return tags
    chosen = np.arange(len(spellings))
    chosen[texts] = [best[spellings[code].casefold()] for code in texts]
    return pd.Series(distinct.take(chosen)[codes], tags.index, name=tags.name)


class Tags(Labels):
    """Labels that are found in any letter case, unless some of them differ only in that."""

    @cached_property
    def _by_folded(self) -> dict[str, int] | None:
        texts = {tag: code for code, tag in enumerate(self.values.tolist()) if isinstance(tag, str)}
        codes = {tag.casefold(): code for tag, code in texts.items()}
        return codes if len(codes) == len(texts) else None

    @property
    def ignore_case(self) -> bool:
        return self._by_folded is not None

    def _same(self, label: Any) -> int:
        code = super()._same(label)
        if code == UNKNOWN and isinstance(label, str) and self._by_folded:
            return self._by_folded.get(clean_text(label).casefold(), UNKNOWN)
        return code


def labels_class(mode: str) -> type[Labels]:
    return Tags if mode == TAG else Labels
