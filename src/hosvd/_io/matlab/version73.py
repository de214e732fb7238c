"""MATLAB's version 7.3: an HDF5 file whose attributes give each item's class, and whose modes are reversed."""

import math
import os
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from hosvd._arrays.regions import block_shape, cover, whole
from hosvd._io.hdf5_process import Client
from hosvd._io.matlab.classdef import ObjectStore, classdef_object
from hosvd._io.matlab.values import NUMBER_TYPES, Value, as_class, cell_parts, sparse_matrix, struct_parts
from hosvd._runtime.memory import check_fits
from hosvd._runtime.typing import Array, DType, PathLike, Shape

BLOCK_ENTRIES = 1 << 20
CLASSDEF = 3  # as the attribute MATLAB_object_decode has it


@dataclass(frozen=True)
class Item:
    """A dataset or, if it has no `dtype`, a group."""

    number: int
    attributes: dict[str, Any]
    shape: Shape = ()
    dtype: DType | str | None = None
    chunks: Shape | None = None

    @property
    def kind(self) -> str:
        name = self.attributes.get("MATLAB_class", "")
        return name.decode() if isinstance(name, bytes) else str(name)


class Reader:
    def __init__(self, client: Client, path: PathLike) -> None:
        self.client = client
        self.name = repr(os.fspath(path))
        self.root = self.members(Item(**client.ask("open", os.fspath(path))))
        self.objects = cache(self.read_objects)
        self.values: dict[int, Value] = {}

    def members(self, group: Item) -> dict[str, Item]:
        return {name: Item(**item) for name, item in self.client.ask("members", group.number).items()}

    def targets(self, references: Item) -> list[Value]:
        return [self.value(Item(**item)) for item in self.client.ask("targets", references.number)]

    def value(self, item: Item) -> Value:
        """One `Value` for each item, so that a search can tell when references run in a circle."""
        if item.number not in self.values:
            self.values[item.number] = self.group(item) if item.dtype is None else self.dataset(item)
        return self.values[item.number]

    def dataset(self, item: Item) -> Value:
        kind, shape = item.kind, item.shape[::-1]
        if item.attributes.get("MATLAB_empty"):  # such a dataset holds the sizes
            shape = tuple(self.numbers(item, "uint64").ravel().tolist())
            if kind in NUMBER_TYPES and 0 not in shape:
                raise ValueError(f"an empty array cannot have the shape {shape}")
            kind = "double" if kind == "canonical empty" else kind
            return Value(kind, shape, partial(np.empty, shape, NUMBER_TYPES.get(kind)))
        if item.dtype == "O":
            return Value(kind, shape, find_parts=lambda: cell_parts(self.targets(item)))
        if item.attributes.get("MATLAB_object_decode") == CLASSDEF:
            reference = Value(str(item.dtype), shape, partial(self.numbers, item, "uint32"))
            return classdef_object(kind, lambda: reference, self.objects)
        return (
            Value(kind, shape, partial(self.numbers, item, kind))
            if kind in NUMBER_TYPES
            else Value(kind, shape)
        )

    def group(self, item: Item) -> Value:
        if "MATLAB_sparse" not in item.attributes:
            return Value(item.kind, (1, 1), find_parts=partial(self.fields, item))
        members = self.members(item)
        shape = (int(item.attributes["MATLAB_sparse"]), math.prod(members["jc"].shape) - 1)

        def part(name: str, kind: str) -> Array:  # a matrix of zeros has neither rows nor values
            return (
                self.numbers(members[name], kind).ravel() if name in members else as_class(kind, np.empty(0))
            )

        def read() -> Any:
            return sparse_matrix(shape, part("ir", "int64"), part("jc", "int64"), part("data", item.kind))

        return Value(item.kind, shape, read)

    def fields(self, item: Item) -> dict[str, Value]:
        # In an array of structs, a field is a dataset of references that has no class.
        fields = {
            name: self.targets(member) if member.dtype == "O" and not member.kind else [self.value(member)]
            for name, member in self.members(item).items()
        }
        return struct_parts(item.kind, fields)

    def numbers(self, item: Item, kind: str) -> Array:
        """Fetched a block at a time, so that the two processes never both hold the whole array."""

        def convert(block: Array) -> Array:
            return (
                as_class(kind, block["real"], block["imag"]) if block.dtype.names else as_class(kind, block)
            )

        stored = np.empty(0, item.dtype)
        if stored.dtype.kind not in "biuf" and stored.dtype.names != ("real", "imag"):
            raise ValueError(f"a {kind} array cannot be stored as {stored.dtype}")
        dtype, order = convert(stored).dtype, len(item.shape)
        remedy = (
            "open it with h5py and pass the dataset to a solver, which then sees the modes in reverse order"
        )
        check_fits(f"the array in {self.name}", item.shape[::-1], dtype, remedy)
        values = np.empty(item.shape, dtype)
        if values.size:
            steps = block_shape(item.shape, (), BLOCK_ENTRIES, item.chunks or (1,) * order, range(order))
            for region in cover(whole(item.shape), steps):
                values[region] = convert(self.client.ask("block", item.number, region))
        return values.T

    def read_objects(self) -> ObjectStore:
        return ObjectStore(self.value(self.members(self.root["#subsystem#"])["MCOS"]), "<")


def read_variables(client: Client, path: PathLike) -> dict[str, Value]:
    reader = Reader(client, path)
    return {name: reader.value(item) for name, item in reader.root.items() if not name.startswith("#")}
