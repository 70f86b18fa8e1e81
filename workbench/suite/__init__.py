"""`pytest --workbench`: the checks of each launch, inside a test suite that was written for a GPU."""
