"""What a new user needs first: a notebook to start from, JupyterLab, and a check of the machine."""
