"""Writes `.mat` files laid out as MATLAB's are, with the objects that SciPy cannot write.

A dict is a struct, a `Structs` an array of them, a list a column of cells, and a tuple an array of doubles.
"""

import struct
import zlib

import h5py
import numpy as np
from scipy.sparse import csc_array, issparse

CLASS_CODES = {"double": 6, "single": 7, "logical": 9, "uint8": 9, "int16": 10, "uint32": 13, "int64": 14}
TYPE_CODES = {"uint8": 2, "int16": 3, "int32": 5, "uint32": 6, "float32": 7, "float64": 9, "int64": 12}


class Structs(tuple):
    pass


class Object:
    def __init__(self, kind, /, **fields):
        self.kind, self.fields = kind, fields


class Classdef(Object):
    pass


def as_matlab(value):
    """An array of two or more modes, and its class."""
    x = (
        value
        if issparse(value)
        else np.atleast_2d(value if isinstance(value, np.ndarray) else np.array(value, float))
    )
    name = x.real.dtype.name
    return x, {"float64": "double", "float32": "single", "bool": "logical"}.get(name, name)


def reference(objects, value):
    objects.append(value)
    return np.array([[0xDD000000, 2, 1, 1, len(objects), 1]], np.uint32).T


def object_store(objects):
    """The cells that hold the properties of classdef objects, behind their index."""
    names, cells, table, lists = [], [], [0] * 6, [0, 0]
    for number, item in enumerate(objects, 1):
        table += [1, 0, 0, 0, number, number]
        lists.append(len(item.fields))
        for name, value in item.fields.items():
            names.append(name)
            lists += [len(names), 1, len(cells)]
            cells.append(value)
        lists += [0] * (len(lists) % 2)
    text = "".join(f"{name}\0" for name in names).encode()
    text += bytes(-len(text) % 8)
    offsets = 40 + len(text) + 4 * np.cumsum([0, 8, 2, len(table), len(lists), 0, 0, 0])
    index = (
        np.array([4, len(names), *offsets], "<u4").tobytes()
        + text
        + np.array([0] * 10 + table + lists, "<u4").tobytes()
    )
    return [np.frombuffer(index, np.uint8)[:, None], np.empty((0, 0)), *cells]


def element(code, content):
    return struct.pack("<II", code, len(content)) + content + bytes(-len(content) % 8)


def numbers(x):
    x = x.astype(np.uint8) if x.dtype == bool else x
    return element(TYPE_CODES[x.dtype.name], x.tobytes("F"))


def array(flags, shape, name, *parts):
    sizes = b"" if shape is None else numbers(np.array(shape, np.int32))
    return element(14, b"".join([numbers(np.uint32([flags, 0])), sizes, element(1, name.encode()), *parts]))


def encode(value, objects, name=""):
    if isinstance(value, Classdef):
        words = element(1, b"MCOS"), element(1, value.kind.encode())
        return array(17, None, name, *words, encode(reference(objects, value), objects))
    if isinstance(value, str):
        return array(4, (1, len(value)), name, element(16, value.encode()))
    if isinstance(value, list):
        return array(1, (len(value), 1), name, *(encode(item, objects) for item in value))
    if isinstance(value, dict | Structs | Object):
        records = value if isinstance(value, Structs) else [getattr(value, "fields", value)]
        kind = [element(1, value.kind.encode())] if isinstance(value, Object) else []
        names = (
            numbers(np.int32([32])),
            element(1, b"".join(key.encode().ljust(32, b"\0") for key in records[0])),
        )
        fields = [encode(field, objects) for record in records for field in record.values()]
        return array(3 if kind else 2, (1, len(records)), name, *kind, *names, *fields)
    x, kind = as_matlab(value)
    flags = 0x200 * (kind == "logical") + 0x800 * (x.dtype.kind == "c")
    values = x.data if issparse(x) else x
    parts = [values.real, values.imag] if x.dtype.kind == "c" else [values]
    if issparse(x):
        return array(5 + flags, x.shape, name, *map(numbers, [x.indices, x.indptr, *parts]))
    return array(CLASS_CODES[kind] + flags, x.shape, name, *map(numbers, parts))


def save_version5(path, variables, compress):
    objects = []
    arrays = [encode(value, objects, name) for name, value in variables.items()]
    if objects:
        words = element(1, b"MCOS"), element(1, b"FileWrapper__")
        wrapper = array(17, None, "", *words, encode(object_store(objects), objects))
        systems = array(2, (1, 1), "", numbers(np.int32([5])), element(1, b"MCOS\0"), wrapper)
        arrays.append(encode(np.frombuffer(b"\0\1IM\0\0\0\0" + systems, np.uint8), objects))
    if compress:
        arrays = [struct.pack("<II", 15, len(packed)) + packed for packed in map(zlib.compress, arrays)]
    path.write_bytes(b"MATLAB 5.0 MAT-file".ljust(124) + b"\0\1IM" + b"".join(arrays))


def stored(x):
    if x.dtype.kind == "c":
        return np.rec.fromarrays([x.real, x.imag], names="real,imag")
    return x.astype(np.uint8) if x.dtype == bool else x


def put(group, name, value, objects):
    def references(name, group, values):
        pool = group.file.require_group("#refs#")
        items = [put(pool.create_group(str(len(pool))), "x", item, objects) for item in values]
        return group.create_dataset(name, data=[[item.ref for item in items]], dtype=h5py.ref_dtype)

    if isinstance(value, Classdef):
        item, kind = group.create_dataset(name, data=reference(objects, value).T), value.kind
        item.attrs["MATLAB_object_decode"] = 3
    elif isinstance(value, str):
        item, kind = group.create_dataset(name, data=np.uint16([[ord(char)] for char in value])), "char"
    elif isinstance(value, list):
        item, kind = references(name, group, value), "cell"
    elif isinstance(value, Structs):
        item, kind = group.create_group(name), "struct"
        for key in value[0]:
            references(key, item, [record[key] for record in value])
    elif isinstance(value, dict | Object):
        item, kind = group.create_group(name), getattr(value, "kind", "struct")
        if isinstance(value, Object):
            item.attrs["MATLAB_object_decode"] = 2
        for key, field in getattr(value, "fields", value).items():
            put(item, key, field, objects)
    else:
        x, kind = as_matlab(value)
        if issparse(x):
            item, x = group.create_group(name), csc_array(x)
            item.attrs["MATLAB_sparse"], item["jc"] = np.uint64(x.shape[0]), x.indptr.astype(np.uint64)
            if x.nnz:
                item["ir"], item["data"] = x.indices.astype(np.uint64), stored(x.data)
        elif x.size:
            item = group.create_dataset(name, data=stored(x.T), compression="gzip" if x.ndim > 2 else None)
        else:
            item = group.create_dataset(name, data=np.uint64(x.shape))
            item.attrs["MATLAB_empty"] = 1
    item.attrs["MATLAB_class"] = np.bytes_(kind)
    return item


def save_version73(path, variables):
    with h5py.File(path, "w", userblock_size=512) as file:
        objects = []
        for name, value in variables.items():
            put(file, name, value, objects)
        if objects:
            put(file.create_group("#subsystem#"), "MCOS", object_store(objects), objects)
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def save(path, variables, version):
    if version == "7.3":
        save_version73(path, variables)
    else:
        save_version5(path, variables, compress=version == "7")
