"""This program runs a script as `python` would, and tells the journal how the script ended."""

import os
import runpy
import sys
import traceback

from workbench.errors import BadInput, is_disk_full
from workbench.records import journal

_BAD_USAGE = 2  # This is the exit status of argparse and of click.


def run(path: str) -> tuple[str, bool]:
    """Return the error that ended the script, if one did, and whether that was bad input."""
    try:
        runpy.run_path(path, run_name="__main__")
    except BadInput as error:
        return str(error), True
    except SystemExit as error:
        if error.code not in (None, 0):
            return f"the script ended with sys.exit({error.code!r})", error.code == _BAD_USAGE
    except Exception as error:
        if is_disk_full(error):
            return str(error), True
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != path:
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        where = f"line {frames.tb_lineno}" if frames else "the script"
        return f"{where} failed: {type(error).__name__}: {error}", False
    return "", False


if __name__ == "__main__":
    del sys.argv[0]
    sys.path[0] = os.path.dirname(os.path.realpath(sys.argv[0]))
    process = os.getpid()
    error, bad_input = run(sys.argv[0])
    if os.getpid() == process:  # A child that the script forked ends here too.
        try:
            journal.note(ending={"error": error, "bad_input": bad_input})
        except OSError:
            sys.exit(os.EX_IOERR)
    sys.exit(bool(error))
