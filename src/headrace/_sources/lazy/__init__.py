"""Arrays of HDF5 and Zarr, whose rows are read when they are needed."""
