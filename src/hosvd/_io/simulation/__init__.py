"""Files as simulations write them: HDF5, netCDF-4, Zarr, raw binary, and a file for each step. None is loaded whole."""
