"""Everything in an xarray Dataset but the rounding: its variables, their dimensions, attributes and encodings.

Only the methods of xarray's objects are called here, so a description can be read from a file without xarray.
"""

import ast
import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hosvd._arrays.conventions import (
    FILL_ATTRIBUTES,
    PACKING_ATTRIBUTES,
    RANGE_ATTRIBUTES,
    holds_numbers,
    netcdf_fill,
)
from hosvd._compress.grid import GridContents, PartGrid
from hosvd._compress.values import Packing
from hosvd._labels.labels import Labels
from hosvd._labels.stored import decode_index, decode_label, encode_index, encode_label
from hosvd._runtime.memory import check_fits
from hosvd._runtime.optional import is_instance
from hosvd._runtime.typing import Array, DType, Shape

# What xarray's `encoding` says about the data and its layout in netCDF. The rest is about one file or one library, or
# would make a writer round the values again.
KEPT_ENCODING = {
    *(*FILL_ATTRIBUTES, *PACKING_ATTRIBUTES, "dtype", "units", "calendar", "char_dim_name", "_Encoding"),
    *("coordinates", "bounds", "grid_mapping", "climatology", "cell_measures", "formula_terms", "geometry"),
    *("node_coordinates", "node_count", "part_node_count", "interior_ring"),
    *("zlib", "complevel", "shuffle", "fletcher32", "chunksizes", "original_shape", "unlimited_dims"),
}
CONTAINERS = {"list": list, "set": set, "tuple": tuple}


class DescribedVariable(NamedTuple):
    """`values` is a grid for numbers and dates, and otherwise an array or a pandas index.

    A level of a MultiIndex has none. `role` is "field" for a variable that the bounds apply to, "coordinate" or "data".
    """

    name: Hashable
    role: str
    dims: tuple[Hashable, ...]
    shape: Shape
    dtype: str
    attrs: Mapping[Any, Any]
    encoding: Mapping[str, Any]
    values: Any

    @property
    def has_gaps(self) -> bool:
        return isinstance(self.values, PartGrid) and self.values.has_gaps

    def record(self, contents: GridContents) -> dict[str, Any]:
        fields = {key: _to_json(getattr(self, key)) for key in ("name", "dims", "attrs", "encoding")}
        fields |= {"role": self.role, "shape": list(self.shape), "dtype": self.dtype}
        if isinstance(self.values, PartGrid):
            return fields | {"grid": self.values.record(contents)}
        if isinstance(self.values, np.ndarray):
            return fields | {"items": list(map(_to_json, self.values.ravel().tolist()))}
        return fields if self.values is None else fields | {"index": encode_index(self.values)}

    @classmethod
    def from_record(cls, fields: Mapping[str, Any], contents: GridContents) -> "DescribedVariable":
        name, dims = _from_json(fields["name"]), _from_json(fields["dims"])
        attrs, encoding = dict(_from_json(fields["attrs"])), dict(_from_json(fields["encoding"]))
        shape = tuple(fields["shape"])
        values: Any = None
        if "grid" in fields:
            values, dtype = PartGrid.from_record(fields["grid"], contents), np.dtype(fields["dtype"])
            # A grid counts dates and durations in their unit.
            if values.shape != (shape or (1,)) or values.dtype != (np.int64 if dtype.kind in "mM" else dtype):
                raise ValueError(f"the values of {name!r} do not fit its shape and type")
        elif "items" in fields:
            values = _array_of(list(map(_from_json, fields["items"])), fields["dtype"], shape)
        elif "index" in fields:
            values = decode_index(fields["index"])
        if len(dims) != len(shape) or (fields["role"] == "field" and "grid" not in fields):
            raise ValueError(f"the description of {name!r} contradicts itself")
        return cls(name, fields["role"], tuple(dims), shape, fields["dtype"], attrs, encoding, values)


class Description(NamedTuple):
    """The root group, and the others by their paths.

    With `has_raw_times`, times are kept as the numbers that their file had, and are decoded for the reader if xarray
    knows their units. With `has_raw_values`, so are the fill values and packing of all variables but the fields.
    """

    variables: Sequence[DescribedVariable]
    attrs: Mapping[Any, Any] = {}
    encoding: Mapping[str, Any] = {}
    has_raw_times: bool = False
    has_raw_values: bool = False
    groups: Mapping[str, "Description"] = {}

    @property
    def tree(self) -> dict[str, "Description"]:
        """Each group alone, after those above it. The root's path is empty."""
        return {"": self._replace(groups={}), **self.groups}

    @property
    def fields(self) -> dict[Hashable, DescribedVariable]:
        return {
            path_of(path, each.name): each
            for path, group in self.tree.items()
            for each in group.variables
            if each.role == "field"
        }

    @property
    def grids(self) -> list[PartGrid]:
        values = (each.values for group in self.tree.values() for each in group.variables)
        return [each for each in values if isinstance(each, PartGrid)]

    def around(self, field: DescribedVariable) -> "Description":
        """One field with the coordinates of its group and those above, as xarray takes a DataArray from a DataTree."""
        tree, sizes = self.tree, set(zip(field.dims, field.shape, strict=True))
        own = next(path for path, group in tree.items() if any(each is field for each in group.variables))
        kept = {
            each.name: each
            for path, group in tree.items()
            if is_within(own, path)
            for each in group.variables
            if each.role == "coordinate" and set(zip(each.dims, each.shape, strict=True)) <= sizes
        }
        return tree[own]._replace(variables=[field, *kept.values()], attrs={})

    def record(self, contents: GridContents) -> dict[str, Any]:
        fields = {
            "variables": [variable.record(contents) for variable in self.variables],
            "attrs": _to_json(self.attrs),
            "encoding": _to_json(self.encoding),
            "has_raw_times": self.has_raw_times,
        }
        groups = {path: group.record(contents) for path, group in self.groups.items()}
        optional = {"has_raw_values": self.has_raw_values, "groups": groups}
        return fields | {key: value for key, value in optional.items() if value}

    @classmethod
    def from_record(cls, fields: Mapping[str, Any], contents: GridContents) -> "Description":
        variables = [DescribedVariable.from_record(each, contents) for each in fields["variables"]]
        attrs, encoding = (dict(_from_json(fields[key])) for key in ("attrs", "encoding"))
        groups = {path: cls.from_record(group, contents) for path, group in fields.get("groups", {}).items()}
        if any(part in ("", ".", "..") for path in groups for part in re.split(r"[/\\]", path)):
            raise ValueError("a group lies outside the dataset")
        return cls(
            variables, attrs, encoding, fields["has_raw_times"], fields.get("has_raw_values", False), groups
        )


def path_of(group: str, name: Hashable) -> Hashable:
    return f"{group}/{name}" if group else name


def is_within(path: str, group: str) -> bool:
    return not group or f"{path}/".startswith(f"{group}/")


def labels_as_coordinates(modes: Iterable[Labels]) -> list[DescribedVariable]:
    return [
        DescribedVariable(
            labels.name, "coordinate", (labels.name,), (len(labels),), "O", {}, {}, labels.index()
        )
        for labels in modes
        if not labels.positional
    ]


def check_attributes(x: Any) -> None:
    """Refuse those of an xarray object that a file cannot hold."""
    if is_instance(x, "xarray", "Dataset", "DataArray"):
        _to_json([x.attrs, *(each.attrs for each in getattr(x, "variables", x.coords).values())])


def holds_arrays(variable: Any) -> bool:
    """Whether its entries are arrays, which xarray can neither decode nor write."""
    return bool(
        variable.dtype == object and variable.size and isinstance(variable.values.flat[0], np.ndarray)
    )


def kept_encoding(encoding: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in encoding.items() if key in KEPT_ENCODING}


def storage_of(x: Any) -> tuple[Packing | None, int | None]:
    """How the file that an array comes from packs its values, and the bytes of an entry there, if the array tells."""
    if is_instance(x, "xarray", "DataArray", "Variable") or is_instance(x, "hosvd", "FileArray"):
        declared, stored = x.encoding, x.encoding.get("dtype")
    else:
        declared = vars(x) if is_instance(x, "netCDF4", "Variable") else getattr(x, "attrs", {})
        stored = getattr(x, "dtype", None)
    stored = np.dtype(stored) if isinstance(stored, str | type) else stored
    if not holds_numbers(stored):
        return None, None
    try:
        packing = _declared_packing(declared)
    except (TypeError, ValueError):  # the reader of the values has the better message
        packing = None
    return packing if stored.kind in "iu" else None, min(stored.itemsize, 16)


def _declared_packing(attributes: Mapping[str, Any]) -> Packing:
    scale, offset = attributes.get("scale_factor"), attributes.get("add_offset")
    return Packing(
        1.0 if scale is None else float(np.ravel(scale)[0]),
        0.0 if offset is None else float(np.ravel(offset)[0]),
    )


def described_field(
    name: Hashable, variable: Any, dims: Sequence[Hashable], grid: PartGrid
) -> DescribedVariable:
    """A compressed variable, with those of its attributes and its encoding under which a writer changes no value.

    A writer packs the values and marks the gaps. That is safe only if the values lay on the packing's grid, to which
    they were then rounded, and if no rounded value can be taken for a mark.
    """
    attrs, encoding = dict(variable.attrs), kept_encoding(variable.encoding)
    if grid.has_gaps:  # they are NaN now, as if xarray had applied the marks
        encoding |= {key: attrs.pop(key) for key in FILL_ATTRIBUTES if key in attrs}
        encoding.setdefault("dtype", variable.dtype)
    for key in encoding.keys() & FILL_ATTRIBUTES:
        if isinstance(encoding[key], str | bytes):  # such as "none", which no writer could apply
            attrs[key] = encoding.pop(key)
    stored, packing = np.dtype(encoding.get("dtype", grid.dtype)), _declared_packing(encoding)
    if grid.has_gaps and stored.kind in "iu" and all(encoding.get(key) is None for key in FILL_ATTRIBUTES):
        encoding["_FillValue"] = netcdf_fill(stored)  # integers cannot hold NaN
    given = [np.ravel(where.get(key, ())) for key in FILL_ATTRIBUTES for where in (encoding, attrs)]
    marks = [float(mark) for marks in given if marks.dtype.kind in "iuf" for mark in marks]
    if "_Unsigned" in encoding:
        marks = [mark % 256**stored.itemsize for mark in marks]
    ranges = [part.layout["range"] for part in grid.parts if "range" in part.layout]
    is_safe = not any(
        low <= mark * packing.scale + packing.offset <= high for mark in marks for low, high in ranges
    )
    if stored.kind in "iu" and grid.dtype.kind == "f":
        is_safe &= all(part.layout.get("packing") == list(packing) for part in grid.parts)
        is_safe &= bool(marks) or not grid.has_gaps
        # xarray would do the arithmetic in the integers of such attributes.
        is_safe &= all(np.asarray(encoding.get(key, 0.0)).dtype.kind == "f" for key in PACKING_ATTRIBUTES[:2])
    elif "_Unsigned" not in encoding:
        is_safe &= np.can_cast(grid.dtype, stored) and stored.char not in "gG" and packing == Packing()
    if not is_safe:
        stale = {*FILL_ATTRIBUTES, *(RANGE_ATTRIBUTES if packing != Packing() else ())}
        attrs = {key: value for key, value in attrs.items() if key not in stale}
        stale |= {*PACKING_ATTRIBUTES, "dtype"}
        encoding = {key: value for key, value in encoding.items() if key not in stale}
    return DescribedVariable(
        name, "field", tuple(dims), grid.shape, dtype_name(grid.dtype), attrs, encoding, grid
    )


def _array_of(items: list[Any], dtype: str, shape: Sequence[int]) -> Array:
    """NumPy finds the width of strings, for which a damaged file could claim any number of bytes."""
    kind = _dtype_named(dtype)
    if kind.names:
        check_fits("a variable of records", [len(items)], kind, "the file may be damaged")
        return np.array(items, kind).reshape(shape)
    values = np.fromiter(items, object, len(items))
    return values.astype(kind.kind if kind.kind in "SUV" else kind).reshape(shape)


def _to_json(value: Any) -> Any:
    """An attribute or an entry. NumPy's types are kept, since netCDF keeps them."""
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.char in "gG":  # long double has no portable form
            value = value.astype(complex if value.dtype.kind == "c" else float)
        plain = value.astype(np.int64) if value.dtype.kind in "mM" else value
        items = list(map(_to_json, np.ravel(plain).tolist()))
        shape = list(value.shape) if isinstance(value, np.ndarray) else None
        return {"dtype": dtype_name(value.dtype), "shape": shape, "items": items}
    if isinstance(value, Mapping):
        return {"dict": [[_to_json(key), _to_json(item)] for key, item in value.items()]}
    if isinstance(value, list | set | tuple):
        kind = next(name for name, container in CONTAINERS.items() if isinstance(value, container))
        return {kind: list(map(_to_json, sorted(value, key=str) if kind == "set" else value))}
    if value is str or value is bytes:  # as netCDF4 names the type of text
        return {"text": value.__name__}
    if isinstance(value, np.dtype | type):
        return {
            "type": dtype_name(np.dtype(value)),
            "metadata": _to_json(dict(np.dtype(value).metadata or {})),
        }
    try:
        return encode_label(value)
    except TypeError:
        raise TypeError(
            f"{value!r} of type {type(value).__name__} cannot be saved without pickle: drop it, or make it text"
        ) from None


def _from_json(stored: Any) -> Any:
    if not isinstance(stored, dict):
        return decode_label(stored)
    if "dtype" in stored:
        array = _array_of(list(map(_from_json, stored["items"])), stored["dtype"], stored["shape"] or ())
        return array[()] if stored["shape"] is None else array
    if "dict" in stored:
        return {_from_json(key): _from_json(item) for key, item in stored["dict"]}
    if "text" in stored:
        return str if stored["text"] == "str" else bytes
    if "type" in stored:
        metadata = _from_json(stored["metadata"])  # where xarray keeps the names of an enumeration
        return np.dtype(stored["type"], metadata=metadata) if metadata else _dtype_named(stored["type"])
    ((kind, items),) = stored.items()
    return CONTAINERS[kind](map(_from_json, items))


def _dtype_named(name: str) -> DType:
    if not name.startswith("["):
        return np.dtype(name)
    return np.dtype([(key, _dtype_named(kind), shape) for key, kind, shape in ast.literal_eval(name)])


def dtype_name(dtype: DType) -> str:
    """A name from which the type can be made again, in this machine's byte order."""
    if dtype.names:
        return str([(name, dtype_name(dtype[name].base), dtype[name].shape) for name in dtype.names])
    return "T" if dtype.kind == "T" else dtype.str.lstrip("<>|=")
