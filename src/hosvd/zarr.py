"""A codec for Zarr 3, with which Zarr does the chunking and appending, and xarray and dask read the result."""

import asyncio
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
from zarr.abc.codec import ArrayBytesCodec
from zarr.registry import register_codec

from hosvd._compress.budget import Bounds
from hosvd._compress.chunks import Base, decode_chunk, encode_chunk
from hosvd._compress.grid import TYPES

__all__ = ["TuckerCodec"]

NAME = "hosvd.tucker"


class _Decoded(np.ndarray):
    """A chunk's values. To write a part of it, Zarr changes and encodes a copy of them, which keeps the base."""

    chunk_base: Base | None

    def __array_finalize__(self, source: Any) -> None:
        self.chunk_base = getattr(source, "chunk_base", None)


@dataclass(frozen=True, kw_only=True)
class TuckerCodec(ArrayBytesCodec):  # type: ignore[misc, unused-ignore]
    """A Zarr 3 serializer that compresses each chunk as `hosvd.compress` does.

    Zarr finds it wherever `hosvd` is installed, so a reader needs no import. NaN, infinities and fill values come back
    exactly. The bounds hold however a chunk is written, but one that is written in several pieces takes more bytes.
    Use no filter but a transposition with it, and no compressor around a whole shard, or errors can add up.

    Parameters
    ----------
    max_abs_error : float, optional
        A bound on the error of every entry, in the data's units.
    max_rms_error : float, optional
        A bound on the root-mean-square error of each chunk, in the data's units.

    Raises
    ------
    TypeError, ValueError
        If there is no bound, or one is negative.

    Examples
    --------
    >>> import numpy as np, zarr
    >>> from hosvd.zarr import TuckerCodec
    >>> x = np.sin(np.add.outer(np.arange(100), np.arange(200)) / 30)
    >>> stored = zarr.create_array("x.zarr", data=x, serializer=TuckerCodec(max_abs_error=0.01), compressors=None)
    >>> bool(np.abs(zarr.open_array("x.zarr")[:] - x).max() <= 0.01)
    True
    """

    max_abs_error: float | None = None
    max_rms_error: float | None = None

    is_fixed_size = False

    def __post_init__(self) -> None:
        if self.max_abs_error is None and self.max_rms_error is None:
            raise TypeError("give a bound on the error: max_abs_error or max_rms_error")
        self._bounds()

    def _bounds(self) -> Bounds:
        return Bounds.checked(None, self.max_rms_error, self.max_abs_error)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        return cls(**data["configuration"])

    def to_dict(self) -> dict[str, Any]:
        given = {name: float(bound) for name, bound in asdict(self).items() if bound is not None}
        return {"name": NAME, "configuration": given}

    def evolve_from_array_spec(self, array_spec: Any) -> Self:
        if (dtype := _dtype(array_spec)).name not in TYPES:
            raise TypeError(f"TuckerCodec compresses numbers, got an array of type {dtype}")
        return self

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: Any) -> int:
        raise NotImplementedError("the size of a compressed chunk depends on its values")

    async def _encode_single(self, chunk_array: Any, chunk_spec: Any) -> Any:
        given = chunk_array.as_numpy_array()
        values, base = np.asarray(given, _dtype(chunk_spec)), getattr(given, "chunk_base", None)
        content = await asyncio.to_thread(encode_chunk, values, base, chunk_spec.fill_value, self._bounds())
        return chunk_spec.prototype.buffer.from_bytes(content)

    async def _decode_single(self, chunk_bytes: Any, chunk_spec: Any) -> Any:
        values, base = await asyncio.to_thread(
            decode_chunk, chunk_bytes.to_bytes(), chunk_spec.shape or (1,), _dtype(chunk_spec)
        )
        decoded = values.reshape(chunk_spec.shape).view(_Decoded)
        decoded.chunk_base = base
        return chunk_spec.prototype.nd_buffer.from_numpy_array(decoded)


def _dtype(spec: Any) -> Any:
    return spec.dtype.to_native_dtype().newbyteorder("=")


register_codec(NAME, TuckerCodec)
