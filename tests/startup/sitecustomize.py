"""The tests start about a hundred processes, and each would spend seconds on scanning torch's objects."""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
