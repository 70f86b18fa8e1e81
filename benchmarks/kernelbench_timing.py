"""Time the tests' three solutions in KernelBench's format. With no GPU they are only checked.

Their variations are left to the tests: python benchmarks/kernelbench_timing.py
"""

from pathlib import Path
from tempfile import TemporaryDirectory

from workbench.interop import kernelbench

FILES = Path(__file__).parents[1] / "tests" / "interop" / "kernelbench"


def main() -> None:
    with TemporaryDirectory() as logs:
        for name in ("softmax", "gated_linear", "group_norm"):
            study = kernelbench.study(FILES / f"{name}.py", logs=logs, budget=0)
            table = study.iterate("triton", FILES / f"{name}_solution.py")
            print(f"{name} on {study.platform}\n{table.to_string()}\n")


if __name__ == "__main__":
    main()
