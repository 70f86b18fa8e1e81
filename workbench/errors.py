"""The errors that are not a kernel's fault."""

import errno


class BadInput(ValueError):
    """A user's parameter, case or file that cannot be used. The message names the cause.

    `workbench` answers it with exit status 2, also when a notebook raises it.
    """


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class ReferenceRaised(Exception):
    """The reference raised an error on a variation, which is then no valid call."""
