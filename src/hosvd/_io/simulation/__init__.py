"""Files as simulations write them: HDF5, netCDF, Zarr, raw binary, and a file for each step. None is loaded whole."""
