"""ipywidgets over the logs and the study. Each has a static picture too."""
