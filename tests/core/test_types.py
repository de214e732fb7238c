"""The kernels read raw memory, so each must refuse a type that it was not built for."""

import numpy as np
import pytest

from hosvd._core import columns, entries, gram, jacobi, khatri_rao, product, sparse

KERNELS = {
    "multiply": lambda a: product.multiply(a, 1, a, 1.0, False, None, 1),
    "distance": lambda a: product.squared_distance(a, 1, 1.0, None, a, a, 1),
    "gram": lambda a: gram.gram(a, 1, 1.0, 1),
    "norm": lambda a: gram.sum_of_squares(a, 1.0, 1),
    "jacobi": lambda a: jacobi.orthogonalize(a, None, 1),
    "reduce": lambda a: khatri_rao.reduce(a, a, None, 1),
    "phases": columns.split_phases,
    "pack": lambda a: sparse.Packed(a, None, False, 1),
    "sort": lambda a: entries.sort(np.zeros((2, 2), np.int32), a[0], 0, 1, 1),
}


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("kind", ["i8", "i4", "f2", ">f8", ">c8", "?"])
def test_other_types_are_refused(kernel, kind):
    with pytest.raises(TypeError, match="float64"):
        KERNELS[kernel](np.ones((2, 2), kind))
