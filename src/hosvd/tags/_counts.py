"""What a model keeps of the taggings that it was fitted on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
from scipy.sparse import coo_array, csr_array

from hosvd._labels.labels import UNKNOWN, Labels
from hosvd._runtime.typing import Array, Shape
from hosvd.tags._recency import Rate, Recent
from hosvd.tags._taggings import Taggings, enlarged, padded, ranges

# How much a method needs: each label's total, also each label's count of each tag, or also the taggings themselves.
Detail: TypeAlias = Literal["totals", "pairs", "taggings"]


def _rows_of(matrix: csr_array, codes: Array) -> csr_array:
    """The rows `matrix[codes]`, which are empty for UNKNOWN."""
    starts = matrix.indptr[codes]
    lengths = np.where(codes == UNKNOWN, 0, matrix.indptr[codes + 1] - starts)
    entries = ranges(starts, lengths)
    indptr = np.concatenate([[0], np.cumsum(lengths)])
    return csr_array((matrix.data[entries], matrix.indices[entries], indptr), (len(codes), matrix.shape[1]))


@dataclass(eq=False)
class TagCounts:
    """The counts that a method answers from. The last mode holds the tags.

    `totals` has, for each mode, the number of taggings of each label. `tag_counts` has a matrix of shape (labels, tags)
    for each context mode, or is empty. Counts between two context modes, such as users and items, are kept only as
    part of the `taggings`: together with the other two matrices they would give away nearly every tagging. If the
    taggings had times, each context mode also has its `recent` counts.
    """

    totals: Sequence[Array]
    tag_counts: Sequence[csr_array]
    taggings: Taggings | None = None
    recent: Sequence[Recent] = ()

    def __post_init__(self) -> None:
        self.shape: Shape = tuple(map(len, self.totals))
        self.tag_mode = len(self.shape) - 1
        self.context_modes = range(self.tag_mode)
        self._by_tag: dict[int, csr_array] = {}

    @classmethod
    def of(cls, taggings: Taggings, detail: Detail, rates: Sequence[Rate] = ()) -> "TagCounts":
        modes = () if detail == "totals" else taggings.context_modes
        tag_counts = [taggings.pairs(mode, taggings.tag_mode) for mode in modes]
        recent = [Recent.of(taggings, mode, rate) for mode, rate in enumerate(rates)]
        kept = Taggings(taggings.coords, taggings.counts, taggings.shape) if detail == "taggings" else None
        return cls(taggings.totals, tag_counts, kept, recent)

    def _plus(self, change: Taggings, sign: int) -> "TagCounts":
        """The sum or difference of the plain counts. The modes of `change` may have further labels at their ends."""
        totals = [
            padded(old, len(new)) + sign * new for old, new in zip(self.totals, change.totals, strict=True)
        ]
        tag_counts = []
        for mode, old in enumerate(self.tag_counts):
            new = change.pairs(mode, self.tag_mode)
            tag_counts.append(enlarged(old, new.shape) + sign * new)
        return TagCounts(totals, tag_counts, self.taggings and self.taggings.plus(change, sign))

    def added(self, new: Taggings) -> "TagCounts":
        counts = self._plus(new, 1)
        counts.recent = [old.added(Recent.of(new, mode, old.rate)) for mode, old in enumerate(self.recent)]
        return counts

    def without(self, gone: Taggings, labels: Sequence[Labels]) -> "TagCounts":
        """These counts less those of `gone`, if they can have held them. Labels left with none still have rows."""

        def refusal(codes: Mapping[int, int], problem: str) -> ValueError:
            which = (f"{labels[m].name} {labels[m].values.tolist()[code]!r}" for m, code in codes.items())
            return ValueError(f"cannot forget the taggings of {' and '.join(which)}: {problem}")

        def refuse_negative(modes: Sequence[int], table: coo_array) -> None:
            if (table.data < 0).any():
                first = np.argmax(table.data < 0)
                codes = {mode: own[first] for mode, own in zip(modes, table.coords, strict=True)}
                raise refusal(codes, f"the rows have {-table.data[first]:.0f} more than the model counted")

        left = self._plus(gone, -1)
        if left.taggings is not None:
            refuse_negative(range(len(labels)), left.taggings.tensor)
        for mode, matrix in enumerate(left.tag_counts):
            refuse_negative([mode, self.tag_mode], matrix.tocoo())
        for mode, totals in enumerate(left.totals):
            refuse_negative([mode], coo_array(totals))
        if not left.totals[0].any():
            raise ValueError(
                "these are all of the model's taggings, and it cannot be empty: delete it instead"
            )
        taken = [Recent.of(gone, mode, old.rate) for mode, old in enumerate(self.recent)]
        # Only the first mode has exact times, though another unit of dates may round them otherwise.
        if taken:
            latest = self.recent[0].latest
            if (late := taken[0].latest > latest + 1e-12 * np.abs(latest)).any():
                raise refusal({0: int(late.argmax())}, "a row is later than the latest that was counted")
        left.recent = list(map(Recent.without, self.recent, taken, left.tag_counts))
        return left

    def of_labels(self, kept: Sequence[Array]) -> "TagCounts":
        """The counts of the labels that `kept` marks in each mode. The others must have none."""

        def cut(matrix: csr_array, mode: int) -> csr_array:
            return matrix[kept[mode]][:, kept[-1]].sorted_indices()

        totals = [totals[marks] for totals, marks in zip(self.totals, kept, strict=True)]
        taggings = self.taggings
        if taggings is not None:
            taggings = taggings.recoded([np.cumsum(marks) - 1 for marks in kept], tuple(map(len, totals)))
        recent = [Recent(r.rate, r.latest[kept[m]], cut(r.counts, m)) for m, r in enumerate(self.recent)]
        return TagCounts(
            totals, [cut(matrix, m) for m, matrix in enumerate(self.tag_counts)], taggings, recent
        )

    def require(self, detail: Detail) -> None:
        """Refuse a model file that lacks what its method needs."""
        if not {"totals": self.totals, "pairs": self.tag_counts, "taggings": self.taggings}[detail]:
            raise ValueError(f"its method needs the {detail}")

    def pairs(self, rows: int, columns: int) -> csr_array:
        """The matrix of counts between a context mode and the tags, in either order."""
        if columns == self.tag_mode:
            return self.tag_counts[rows]
        if columns not in self._by_tag:
            self._by_tag[columns] = self.tag_counts[columns].T.tocsr()
        return self._by_tag[columns]

    def profiles(self, mode: int, codes: Array, over: int) -> csr_array:
        """For each of `codes` in `mode`, a sparse row of counts over the mode `over`; empty for UNKNOWN.

        Without the taggings, counts between two context modes are estimates: each use of a tag by a user is shared
        among the items that have the tag, in proportion to their counts.
        """
        if self.tag_mode in (mode, over):
            return _rows_of(self.pairs(mode, over), codes)
        if self.taggings is not None:
            return _rows_of(self.taggings.pairs(mode, over), codes)
        shares = _rows_of(self.tag_counts[mode], codes)
        shares.data /= self.totals[-1][shares.indices]
        return shares @ self.pairs(self.tag_mode, over)

    def tag_profiles(self, queries: Array) -> list[csr_array]:
        """For each context mode, the tag counts of the queries' labels, of shape (queries, tags)."""
        return [_rows_of(matrix, queries[:, mode]) for mode, matrix in enumerate(self.tag_counts)]

    def recent_profiles(self, queries: Array) -> list[csr_array]:
        """The same for the recent counts, if there are any."""
        return [_rows_of(recent.counts, queries[:, mode]) for mode, recent in enumerate(self.recent)]
