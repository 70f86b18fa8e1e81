"""Running notebooks and scripts, once per device, here or on Dask workers."""
