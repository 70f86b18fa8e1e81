"""What a suite's launches showed of each kernel. It is plain data, so that xdist's workers can send it."""

import linecache
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel

from workbench.backend.interpreter.trace import Line

_UNREACHED = {
    ("branch", True): "never false",
    ("branch", False): "never true",
    ("mask", False): "mask never left out a lane",
}


class KernelFindings(BaseModel):
    """`reached` is as in a Trace. `limits` has, by line and by what grows, the lowest limit and its words."""

    name: str
    line: Line
    launches: int = 0
    configurations: int = 0
    reached: set[tuple[str, Line, bool]] = set()
    limits: dict[str, tuple[int, Line, str]] = {}
    close_races: set[tuple[Line, str]] = set()

    def merge(self, other: "KernelFindings") -> None:
        self.launches += other.launches
        self.configurations = max(self.configurations, other.configurations)
        self.reached |= other.reached
        self.close_races |= other.close_races
        for key, limit in other.limits.items():
            self.limits[key] = min(limit, self.limits.get(key, limit))

    def notes(self) -> Iterator[tuple[Line, str]]:
        yield from dict(sorted(self.close_races)).items()
        yield from ((line, f"limit: {words}") for _, line, words in sorted(self.limits.values()))
        for kind, line, way in sorted(self.reached, key=lambda each: each[1]):
            if (kind, way) in _UNREACHED and (kind, line, not way) not in self.reached:
                source = linecache.getline(*line).strip()
                yield line, f"{_UNREACHED[kind, way]}: {source}"


class Findings(BaseModel):
    kernels: dict[str, KernelFindings] = {}

    def of(self, name: str, line: Line) -> KernelFindings:
        if (key := f"{line.file}:{line.number}") not in self.kernels:
            self.kernels[key] = KernelFindings(name=name, line=line)
        return self.kernels[key]

    def merge(self, other: "Findings") -> None:
        for each in other.kernels.values():
            self.of(each.name, each.line).merge(each)

    def summary(self, folder: Path) -> Iterator[str]:
        def place(line: Line) -> str:
            file = Path(line.file)
            return f"{file.relative_to(folder) if file.is_relative_to(folder) else file}:{line.number}"

        if not self.kernels:
            yield "No Triton kernel was launched, so nothing was checked."
        for kernel in sorted(self.kernels.values(), key=lambda each: each.line):
            launches = "1 launch" if kernel.launches == 1 else f"{kernel.launches:,} launches"
            if kernel.configurations > 1:
                launches += f", in 1 of its {kernel.configurations} configurations"
            yield f"{kernel.name} ({place(kernel.line)}): {launches}"
            for line, note in kernel.notes():
                where = f"line {line.number}" if line.file == kernel.line.file else place(line)
                yield f"    {where}, {note}"
