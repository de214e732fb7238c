"""What a model keeps of the taggings that it was fitted on."""

from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias

import numpy as np
from scipy.sparse import csr_array

from hosvd._labels.labels import UNKNOWN
from hosvd._runtime.typing import Array, Shape
from hosvd.tags._recency import Rate, Recent
from hosvd.tags._taggings import Taggings, enlarged, padded, ranges

# How much a method needs: each label's total, also each label's count of each tag, or also the taggings themselves.
Detail: TypeAlias = Literal["totals", "pairs", "taggings"]


class NotCountedError(ValueError):
    """Taggings cannot be taken out of counts that never held them. `codes` has their labels, by mode."""

    def __init__(self, codes: Mapping[int, int], problem: str) -> None:
        super().__init__(problem)
        self.codes = codes


def _refuse_negative(modes: Sequence[int], coords: Sequence[Array], left: Array) -> None:
    if (left < 0).any():
        first = int(np.argmax(left < 0))
        codes = {mode: int(labels[first]) for mode, labels in zip(modes, coords, strict=True)}
        raise NotCountedError(codes, f"the rows have {-left[first]:.0f} more than the model counted")


def _rows_of(matrix: csr_array, codes: Array) -> csr_array:
    """The rows `matrix[codes]`, which are empty for UNKNOWN."""
    starts = matrix.indptr[codes]
    lengths = np.where(codes == UNKNOWN, 0, matrix.indptr[codes + 1] - starts)
    entries = ranges(starts, lengths)
    indptr = np.concatenate([[0], np.cumsum(lengths)])
    return csr_array((matrix.data[entries], matrix.indices[entries], indptr), (len(codes), matrix.shape[1]))


def _positive(arrays: Mapping[str, Array], name: str, size: int) -> Array:
    """An array of a model file, checked to hold `size` positive numbers."""
    array = arrays[name]
    if array.shape != (size,) or not (np.isfinite(array) & (array > 0)).all():
        raise ValueError(f"{name} must hold {size} positive numbers")
    return array


class TagCounts:
    """The counts that a method answers from. The last mode holds the tags.

    `totals` has, for each mode, the number of taggings of each label. `tag_counts` has a matrix of shape (labels, tags)
    for each context mode, or is empty. Counts between two context modes, such as users and items, are kept only as
    part of the `taggings`: together with the other two matrices they would give away nearly every tagging. If the
    taggings had times, each context mode also has its `recent` counts.
    """

    def __init__(
        self,
        totals: Sequence[Array],
        tag_counts: Sequence[csr_array],
        taggings: Taggings | None,
        recent: Sequence[Recent] = (),
    ) -> None:
        self.totals, self.tag_counts, self.taggings = totals, tag_counts, taggings
        self.recent = recent
        self.shape: Shape = tuple(map(len, totals))
        self.context_modes = range(len(totals) - 1)
        self.tag_mode = len(totals) - 1
        self._by_tag: dict[int, csr_array] = {}

    @classmethod
    def of(cls, taggings: Taggings, detail: Detail, rates: Sequence[Rate] = ()) -> "TagCounts":
        modes = () if detail == "totals" else taggings.context_modes
        tag_counts = [taggings.pairs(mode, taggings.tag_mode) for mode in modes]
        recent = [Recent.of(taggings, mode, rate) for mode, rate in enumerate(rates)]
        kept = Taggings(taggings.coords, taggings.counts, taggings.shape) if detail == "taggings" else None
        return cls(taggings.totals, tag_counts, kept, recent)

    def added(self, new: Taggings) -> "TagCounts":
        """These counts plus those of `new`, whose modes may have further labels at their ends."""
        more = TagCounts.of(new, self.detail, [recent.rate for recent in self.recent])
        totals = [
            padded(old, len(extra)) + extra for old, extra in zip(self.totals, more.totals, strict=True)
        ]
        pairs = zip(self.tag_counts, more.tag_counts, strict=True)
        recent = [old.added(extra) for old, extra in zip(self.recent, more.recent, strict=True)]
        tag_counts = [enlarged(old, extra.shape) + extra for old, extra in pairs]
        return TagCounts(totals, tag_counts, self.taggings and self.taggings.plus(new), recent)

    def without(self, gone: Taggings) -> "TagCounts":
        """These counts less those of `gone`, which has their shape. Labels that are left with none still have rows."""
        less = TagCounts.of(gone, self.detail, [recent.rate for recent in self.recent])
        totals = [old - taken for old, taken in zip(self.totals, less.totals, strict=True)]
        tag_counts = [old - taken for old, taken in zip(self.tag_counts, less.tag_counts, strict=True)]
        taggings = self.taggings
        if taggings is not None:
            taggings = taggings.plus(gone, -1)
            _refuse_negative(range(len(totals)), list(taggings.coords), taggings.counts)
            taggings = taggings.select(taggings.counts > 0)
        for mode, matrix in enumerate(tag_counts):
            _refuse_negative((mode, self.tag_mode), matrix.tocoo().coords, matrix.data)
        for mode, left in enumerate(totals):
            _refuse_negative([mode], [np.arange(len(left))], left)
        # Only the first mode has exact times, though another unit of dates may round them otherwise.
        if self.recent:
            latest = self.recent[0].latest
            if (late := less.recent[0].latest > latest + 1e-12 * np.abs(latest)).any():
                raise NotCountedError(
                    {0: int(late.argmax())}, "a row is later than the latest that was counted"
                )
        recent = list(map(Recent.without, self.recent, less.recent, tag_counts))
        return TagCounts(totals, tag_counts, taggings, recent)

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

    @property
    def detail(self) -> Detail:
        return "taggings" if self.taggings is not None else "pairs" if self.tag_counts else "totals"

    def require(self, detail: Detail) -> None:
        """Refuse a model file that lacks what its method needs."""
        if self.detail not in (detail, "taggings"):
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

    def to_arrays(self) -> dict[str, Array]:
        """The arrays of a model file."""
        arrays = self._plain_arrays()
        for mode, recent in enumerate(self.recent):
            arrays[f"rate{mode}"], arrays[f"latest{mode}"] = np.array(recent.rate), recent.latest
            arrays[f"recent{mode}"] = recent.counts.data
        return arrays

    def _plain_arrays(self) -> dict[str, Array]:
        """Only the most detailed counts, from which the others follow."""
        if self.taggings is not None:
            return {"coords": self.taggings.coords, "counts": self.taggings.counts}
        if not self.tag_counts:
            return {f"totals{mode}": totals for mode, totals in enumerate(self.totals)}
        arrays = {}
        for mode, matrix in enumerate(self.tag_counts):
            arrays[f"tag_starts{mode}"], arrays[f"tags{mode}"] = matrix.indptr, matrix.indices
            arrays[f"tag_counts{mode}"] = matrix.data
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array], shape: Shape) -> "TagCounts":
        counts = cls._from_plain_arrays(arrays, shape)
        if "rate0" in arrays:
            counts.recent = [_stored_recent(arrays, m, counts.tag_counts[m]) for m in counts.context_modes]
        return counts

    @classmethod
    def _from_plain_arrays(cls, arrays: Mapping[str, Array], shape: Shape) -> "TagCounts":
        if "coords" in arrays:
            return cls.of(Taggings.count(list(arrays["coords"]), shape, arrays["counts"]), "taggings")
        if "totals0" in arrays:
            return cls(
                [_positive(arrays, f"totals{mode}", size) for mode, size in enumerate(shape)], [], None
            )
        matrices = [_stored_matrix(arrays, mode, (size, shape[-1])) for mode, size in enumerate(shape[:-1])]
        totals = [matrix @ np.ones(shape[-1]) for matrix in matrices]
        return cls([*totals, np.ones(shape[0]) @ matrices[0]], matrices, None)


def _stored_matrix(arrays: Mapping[str, Array], mode: int, shape: tuple[int, int]) -> csr_array:
    """A mode's tag counts from a file. They are checked in full, since kernels do not check their indices."""
    starts, tags = arrays[f"tag_starts{mode}"], arrays[f"tags{mode}"]
    counts = _positive(arrays, f"tag_counts{mode}", len(tags)).astype(np.float32)
    matrix = csr_array((counts, tags, starts), shape)
    matrix.check_format()
    if matrix.nnz != len(tags) or not np.diff(starts).all() or not matrix.has_canonical_format:
        raise ValueError(f"tags{mode} must list each label's tags once, in order")
    return matrix


def _stored_recent(arrays: Mapping[str, Array], mode: int, plain: csr_array) -> Recent:
    rate, latest = Rate(*arrays[f"rate{mode}"].tolist()), arrays[f"latest{mode}"]
    if latest.shape != plain.shape[:1] or not np.isfinite([*rate, latest.sum()]).all() or rate.half_life <= 0:
        raise ValueError(f"rate{mode} must have a positive half-life, and latest{mode} a time for each label")
    weights = _positive(arrays, f"recent{mode}", plain.nnz).astype(np.float32)
    return Recent(rate, latest, csr_array((weights, plain.indices, plain.indptr), plain.shape))
