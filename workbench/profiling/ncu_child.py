"""The program that ncu watches. It is run by its path, and may import nothing until it has set `sys.path`."""

import os
import pickle
import sys
from pathlib import Path


def main(path: str) -> None:
    sys.path[:], variables, index, payload = pickle.loads(Path(path).read_bytes())
    os.environ.update(variables)
    import torch

    torch.cuda.set_device(index)
    # In float32 this is four times the size of L2.
    cache = torch.zeros(torch.cuda.get_device_properties(index).L2_cache_size, device="cuda")
    for number, prepare in pickle.loads(payload).items():
        # The first call compiles and autotunes. The second has inputs of its own, in case it works in place.
        prepare()()
        run = prepare()
        torch.cuda.synchronize()
        cache.sum()  # Reading clears L2 and, unlike writing, leaves nothing for the call to write back.
        torch.cuda.synchronize()
        torch.cuda.profiler.start()
        # A start and an end cover every thread, autograd's included. A push and a pop would not.
        span = torch.cuda.nvtx.range_start(f"workbench-call-{number}")
        run()
        torch.cuda.synchronize()
        torch.cuda.nvtx.range_end(span)
        torch.cuda.profiler.stop()


if __name__ == "__main__":
    main(sys.argv[1])
    # autograd's thread can abort a Python that is shutting down, and ncu would then report a failure.
    os._exit(0)
