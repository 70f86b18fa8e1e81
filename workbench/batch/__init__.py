"""Running notebooks through papermill, once per device, here or on Dask workers."""
