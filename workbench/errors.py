"""The error that `workbench` answers with exit status 2, also when a notebook raises it."""


class BadInput(ValueError):
    """A user's parameter, case or file that cannot be used. The message names the cause."""
