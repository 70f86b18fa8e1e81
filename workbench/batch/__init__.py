"""Running notebooks through papermill, once per device."""
