"""Writes `.mat` files through SciPy or, for version 7.3 and classdef objects, mat-io.

A dict is a struct, a `Structs` an array of them, a list a column of cells, and a tuple an array of doubles.
"""

import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.io
from scipy.sparse import issparse


class Structs(tuple):
    pass


class Object:
    def __init__(self, kind, /, **fields):
        self.kind, self.fields = kind, fields


class Classdef(Object):
    pass


def mat_io():
    """Its import sets an option of pandas, which must not reach other tests."""
    with warnings.catch_warnings(action="ignore"), pd.option_context("future.infer_string", True):
        return pytest.importorskip("matio")


def converted(value, classes):
    if isinstance(value, Classdef):
        return classes.MatlabOpaque({n: converted(x, classes) for n, x in value.fields.items()}, value.kind)
    if isinstance(value, Object):
        return classes.MatlabObject(converted(value.fields, classes), value.kind)
    if isinstance(value, dict | Structs):
        records = [value] if isinstance(value, dict) else value
        array = np.empty((1, len(records)), [(name, object) for name in records[0]])
        for index, record in enumerate(records):
            for name, field in record.items():
                array[name][0, index] = converted(field, classes)
        return array
    if isinstance(value, list):
        return np.fromiter((converted(item, classes) for item in value), object)[:, None]
    if isinstance(value, str) or issparse(value):
        return value
    return value if isinstance(value, np.ndarray) else np.array(value, float, ndmin=2)


def save(path, variables, version):
    """The version is "6", "7", "7 with objects" or "7.3"."""
    if version in ("6", "7"):
        content = {name: converted(value, scipy.io.matlab) for name, value in variables.items()}
        scipy.io.savemat(path, content, do_compression=version == "7")
    else:
        matio = mat_io()
        variables = variables | ({} if version == "7.3" else {"note": Classdef("string", any=1)})
        content = {name: converted(value, matio.utils) for name, value in variables.items()}
        matio.save_to_mat(path, content, version="v" + version.split()[0])
