"""Every public function sees the same values, gaps and faults in a tensor, whatever holds it."""

import dask.array
import h5py
import netCDF4
import numpy as np
import pytest
import xarray
import zarr
from oracles import random_cp, relative
from scipy.sparse import coo_array

import hosvd
from hosvd import CPD, HOOI, HOSVD, DistributedCPD, DistributedHOSVD, LocalBlock, Observed

X = random_cp(np.random.default_rng(0), (6, 7, 8), 2, noise=0.01)[0]
GAPS = np.random.default_rng(1).random(X.shape) < 0.1
# One plain sweep from nearby. A search would end within rounding of the minimum, which fixes only half of the digits.
START = CPD(2, rng=0).fit(X + 0.1 * X.std() * GAPS)
FIT = {"init": START, "method": "als", "max_iter": 1}

pytestmark = pytest.mark.filterwarnings("ignore::hosvd.ConvergenceWarning")


class Sliceable:
    def __init__(self, x):
        self.shape, self.dtype, self._x = x.shape, x.dtype, x

    def __getitem__(self, region):
        return self._x[region]


def in_netcdf(x, folder):
    with netCDF4.Dataset(folder / "x.nc", "w") as file:
        dims = [file.createDimension(dim, size).name for dim, size in zip("abc", x.shape, strict=True)]
        file.createVariable("x", x.dtype, dims, chunksizes=(2, 4, 8), fill_value=-999)[:] = x
    return folder / "x.nc"


# Each takes a masked array. Add a new kind of container here.
CONTAINERS = {
    "masked array": lambda x, _: x,
    "list of slices": lambda x, _: list(x),
    "sliceable": lambda x, _: Sliceable(x),
    "list of sliceables": lambda x, _: list(map(Sliceable, x)),
    "dask": lambda x, _: dask.array.from_array(x, chunks=4),
    "zarr": lambda x, _: zarr.create_array({}, data=x.filled(-999), attributes={"missing_value": -999}),
    "h5py": lambda x, folder: h5py.File(in_netcdf(x, folder))["x"],
    "netCDF4": lambda x, folder: netCDF4.Dataset(in_netcdf(x, folder))["x"],
    "xarray": lambda x, folder: xarray.open_dataarray(in_netcdf(x, folder), cache=False),
    "read_tensor": lambda x, folder: hosvd.read_tensor(in_netcdf(x, folder)),
}
WITH_GAPS = {
    "CPD": lambda x: CPD(2, **FIT).fit(x).to_dense(),
    "DistributedCPD": lambda x: DistributedCPD(2, **FIT).fit(x).to_dense(),
    "compress": lambda x: np.nan_to_num(hosvd.compress(x, max_error=0)),
}
COMPLETE = {
    "HOSVD": lambda x: HOSVD(2).fit(x).to_dense(),
    "DistributedHOSVD": lambda x: DistributedHOSVD(2).fit(x).to_dense(),
}


@pytest.fixture(params=CONTAINERS)
def held(request, tmp_path):
    return lambda x: CONTAINERS[request.param](np.ma.asarray(x), tmp_path)


@pytest.fixture(params=["loaded", "streamed"], autouse=True)
def _reading(request, block_bytes):
    if request.param == "streamed":
        block_bytes(X.nbytes / 2)


def test_complete_data(held):
    x = held(X)
    for call in (WITH_GAPS | COMPLETE).values():
        assert relative(call(x), call(X)) < 1e-10


def test_gaps_are_left_out_or_refused(held):
    x = held(masked := np.ma.array(np.where(GAPS, np.inf, X), mask=GAPS))
    for call in WITH_GAPS.values():
        assert relative(call(x), call(masked)) < 1e-10
    for call in COMPLETE.values():
        with pytest.raises(ValueError, match="masked values"):
            call(x)


def test_the_first_bad_value_is_named(held):
    values = X.copy()
    values[2, 6, 7], values[3, 0, 0] = np.inf, -np.inf
    x, weighted = held(values), lambda x: HOOI(2).fit(x, entry_weights=np.arange(1, 9))
    for call in *(WITH_GAPS | COMPLETE).values(), weighted:
        with pytest.raises(ValueError, match=r"infinity at index \(2, 6, 7\)"):
            call(x)


def test_a_bad_value_ends_the_pass():
    class Guarded(Sliceable):
        def __getitem__(self, region):
            assert region[0].start < 40
            return super().__getitem__(region)

    for solver in HOSVD(2), CPD(2):
        with pytest.raises(ValueError, match=r"NaN at index \(0, 0, 0\)"):
            solver.fit(Guarded(np.full((80, 7, 8), np.nan)))


@pytest.mark.parametrize("kind", [np.asarray, lambda x: Observed(coo_array(x))], ids=["dense", "Observed"])
@pytest.mark.parametrize("size", [1e-300, 3, 1e300])
def test_pieces_share_one_unit_of_weight(kind, size):
    """The first piece has no weights, which counts as ones."""
    pieces = [LocalBlock(kind(X[at : at + 3]), (at, 0, 0), X.shape) for at in (0, 3)]
    weights = np.concatenate([np.ones((3, 7, 8)), size * (1 + GAPS[3:])])
    model = DistributedCPD(2, **FIT).fit(pieces, entry_weights=[None, weights[3:]])
    expected = CPD(2, **FIT).fit(X, entry_weights=weights)
    assert model.relative_error == pytest.approx(expected.relative_error)
