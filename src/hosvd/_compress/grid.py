"""An array as a grid of coded parts: making one, reading values from it, and its record in a file."""

import itertools
import math
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from hosvd._arrays.regions import cover, extent, whole
from hosvd._compress.budget import LOSSLESS, Bounds, ErrorBudget, Target
from hosvd._compress.cosine import as_indices, as_slice
from hosvd._compress.part import CodedPart, DecodedPart, encode_part, stored_size
from hosvd._compress.source import LongIntegersError, Source, Totals
from hosvd._compress.standard import Standard
from hosvd._compress.values import Packing
from hosvd._core.tuning import DECODED_BYTES, LARGEST_PART
from hosvd._runtime.memory import check_fits
from hosvd._runtime.spool import ByteRange, Spool
from hosvd._runtime.typing import Array, DType, Shape

TYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128"),
)
ERRORS = "relative_error", "rms_error", "largest_error"


class PartCache:
    """The parts that were decoded last, up to a limit on their memory. The variables of a dataset share one."""

    def __init__(self) -> None:
        self.parts: dict[tuple[int, int], DecodedPart] = {}
        self.lock = threading.Lock()  # dask reads from several threads

    def __reduce__(self) -> tuple[Any, ...]:
        return PartCache, ()


@dataclass(frozen=True, eq=False)
class PartGrid:
    """`errors` has those of ERRORS that were measured, and `itemsize` the bytes of an entry as it was stored."""

    parts: Sequence[CodedPart]
    shape: Shape
    part_shape: Shape
    dtype: DType
    itemsize: int
    errors: Mapping[str, float]
    standard: Standard | None = None
    slice_errors: Array | None = None
    cache: PartCache = field(default_factory=PartCache)

    @classmethod
    def encoded(
        cls,
        source: Source,
        bounds: Bounds | None,
        spool: Spool,
        *,
        standardize: int | None = None,
        packing: Packing | None = None,
        itemsize: int | None = None,
    ) -> Self:
        """Without `bounds`, every bit is kept, and infinities are allowed."""
        totals = Totals(0.0, math.prod(source.shape), None) if bounds is None else source.totals(standardize)
        budget = ErrorBudget(totals, bounds or LOSSLESS)
        dtype = source.returned_dtype(totals)
        is_strict = min(budget.bounds[1:]) < math.inf or budget.bounds.relative < 1e-12
        if totals.has_long_integers and (totals.moments or (dtype.kind == "f" and is_strict)):
            purpose = "standardize" if totals.moments else "have gaps"
            raise LongIntegersError(
                f"x has integers beyond 2**53, too long to {purpose}: subtract an offset, or convert x to float64 if "
                "their last digits do not matter"
            )
        check_fits(
            "compressing a part of x", source.part_shape, float, "pass it as an array on disk", copies=5
        )
        parts = []
        with source.blocks("compressing") as blocks:
            for block in blocks:
                part, errors = encode_part(Target(block, budget, dtype, packing), spool)
                budget.spend(block, errors)
                parts.append(part)
        measured = dict(zip(ERRORS, (budget.relative_error, budget.rms_error, budget.largest), strict=True))
        slice_errors = budget.standard and budget.slice_errors
        itemsize = itemsize or source.tile.dtype.itemsize
        return cls(
            parts, source.shape, source.part_shape, dtype, itemsize, measured, budget.standard, slice_errors
        )

    @property
    def counts(self) -> Shape:
        """The number of parts along each mode."""
        return tuple(-(-size // step) for size, step in zip(self.shape, self.part_shape, strict=True))

    @property
    def has_gaps(self) -> bool:
        return any(part.layout.get("gaps") for part in self.parts)

    @property
    def coded_bytes(self) -> int:
        return sum(part.content.size for part in self.parts)

    def _number(self, cell: Sequence[Any]) -> Any:
        """The place in `parts` of one cell or of many. NumPy's own function takes only 63 modes."""
        return sum(place * math.prod(self.counts[mode + 1 :]) for mode, place in enumerate(cell))

    def _decoded(self, cell: Sequence[int]) -> DecodedPart:
        number, kept = self._number(cell), self.cache.parts
        with self.cache.lock:
            if (decoded := kept.pop((id(self), number), None)) is None:
                region = tuple(
                    slice(place * step, min((place + 1) * step, size))
                    for place, step, size in zip(cell, self.part_shape, self.shape, strict=True)
                )
                standard = self.standard and self.standard.part(region)
                decoded = self.parts[number].decoded(extent(region), self.dtype, standard)
                while kept and sum(part.nbytes for part in (decoded, *kept.values())) > DECODED_BYTES:
                    del kept[next(iter(kept))]
            kept[id(self), number] = decoded
        return decoded

    def block(self, rows: Sequence[slice | Array]) -> Array:
        if len(self.parts) == 1:
            return self._decoded([0] * len(rows)).block(rows)
        runs = list(map(_runs, rows, self.shape, self.part_shape))
        pieces = [tuple(zip(*each, strict=True)) for each in itertools.product(*runs)]
        if len(pieces) == 1:
            return self._decoded(pieces[0][0]).block(pieces[0][2])
        block = np.empty([own[-1][1].stop for own in runs], self.dtype)
        for cell, places, own in pieces:
            block[places] = self._decoded(cell).block(own)
        return block

    def at(self, points: Sequence[Array]) -> Array:
        cells, own = zip(*map(np.divmod, points, self.part_shape), strict=True)
        numbers, found = self._number(cells), np.empty(len(points[0]), self.dtype)
        for number in np.unique(numbers).tolist():
            chosen = np.flatnonzero(numbers == number)
            cell = [int(places[chosen[0]]) for places in cells]
            found[chosen] = self._decoded(cell).at([indices[chosen] for indices in own])
        return found

    def record(self, contents: "GridContents") -> dict[str, Any]:
        """The fields for a file's header. The bytes and arrays are added to `contents`."""
        fields: dict[str, Any] = {
            "shape": list(self.shape),
            "dtype": self.dtype.name,
            "itemsize": self.itemsize,
            **self.errors,
            "part_shape": list(self.part_shape),
            "parts": [part.layout for part in self.parts],
        }
        contents.coded += [part.content for part in self.parts]
        if self.standard and self.slice_errors is not None:
            mode, means, deviations, *ends = self.standard
            fields["standardized"] = mode
            rows = [means, deviations, self.slice_errors, *(ends if np.isfinite(ends).all() else [])]
            contents.arrays[contents.next_slices()] = np.array(rows)
        return fields

    @classmethod
    def from_record(cls, fields: Mapping[str, Any], contents: "GridContents") -> Self:
        shape, part_shape = tuple(fields["shape"]), tuple(fields["part_shape"])
        if fields["dtype"] not in TYPES:
            raise ValueError(f"its type cannot be {fields['dtype']!r}")
        if not shape or min(shape + part_shape) < 1 or math.prod(part_shape) > LARGEST_PART:
            raise ValueError(f"it cannot have the shape {shape} in parts of {part_shape}")
        dtype = np.dtype(fields["dtype"])
        parts = list(map(contents.take_part, fields["parts"]))
        # Format 2 lacks the RMS error.
        errors = {name: fields[name] for name in ERRORS if name in fields or name != "rms_error"}
        standard, slice_errors = None, None
        if "standardized" in fields:
            slices = contents.arrays.pop(contents.next_slices())
            standard, slice_errors = _standard(fields["standardized"], slices, shape, dtype)
        itemsize = fields.get("itemsize", dtype.itemsize)
        grid = cls(parts, shape, part_shape, dtype, itemsize, errors, standard, slice_errors, contents.cache)
        if math.prod(grid.counts) != len(parts):
            raise ValueError(f"{len(parts)} parts of shape {part_shape} do not fill the shape {shape}")
        for part, region in zip(parts, cover(whole(shape), part_shape), strict=True):
            part.check(extent(region), dtype)
        if grid.has_gaps and dtype.kind not in "fc":
            raise ValueError("its gaps do not fit its type")
        return grid


class GridContents:
    """The coded bytes and the arrays of a file, which its grids add to or take from, one after another."""

    def __init__(self, coded: Sequence[ByteRange] = (), arrays: Mapping[str, Array] | None = None) -> None:
        self.coded, self.arrays, self.cache = list(coded), dict(arrays or {}), PartCache()
        self._taken, self._slices = 0, itertools.count()

    def next_slices(self) -> str:
        """The name of the next array of standardised slices."""
        return f"slices{next(self._slices) or ''}"

    def take_part(self, layout: dict[str, Any]) -> CodedPart:
        content = self.coded[0].within(self._taken, stored_size(layout))
        self._taken += content.size
        return CodedPart(layout, content)

    def check_all_taken(self) -> None:
        if self.arrays or self._taken != self.coded[0].size:
            raise ValueError("its header does not account for all its contents")


def _runs(row: slice | Array, size: int, step: int) -> list[tuple[int, slice, slice | Array]]:
    """Each run of indices within one part: that part's place along the mode, the run, and its indices in the part."""
    if isinstance(row, slice) and row.indices(size) == (0, size, 1):
        return [(at // step, slice(at, min(at + step, size)), slice(None)) for at in range(0, size, step)]
    cells, own = np.divmod(as_indices(row, size), step)
    ends = itertools.pairwise([0, *(np.flatnonzero(np.diff(cells)) + 1).tolist(), len(own)])
    return [(int(cells[start]), slice(start, stop), as_slice(own[start:stop])) for start, stop in ends]


def _standard(mode: int, slices: Array, shape: Shape, dtype: DType) -> tuple[Standard, Array]:
    """Format 2 has three rows, and so no ranges."""
    fits = 0 <= mode < len(shape) and slices.shape in ((3, shape[mode]), (5, shape[mode]))
    if not fits or not np.isfinite(slices).all() or np.iscomplexobj(slices) != (dtype.kind == "c"):
        raise ValueError("the means and deviations do not fit the standardised mode")
    lows, highs = slices[3:].real if len(slices) == 5 else np.outer([-np.inf, np.inf], np.ones(shape[mode]))
    return Standard(mode, slices[0], slices[1].real, lows, highs), slices[2].real
