"""One workload, as plain data that builds its tensors from a seed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf, prod
from numbers import Integral, Real
from operator import index
from typing import Any

import torch

from workbench.backend.device import memory_of, seeded
from workbench.calls import values as ranges
from workbench.calls.call import Call, as_call
from workbench.errors import BadInput
from workbench.kernels.elementwise.promotion import dtype_name
from workbench.records.format import TIMERS

# Each layout maps to the number of dimensions that it needs.
LAYOUTS = {
    "contiguous": None,
    "offset": None,
    "transposed": 2,
    "permuted": 3,
    "mixed": 2,
    "outer": 2,
    "row": 2,
    "padded": 2,
}
_DTYPES = "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 bfloat16 float32 float64 "
_DTYPES += "float8_e4m3fn float8_e5m2"
_PADDING = 31


@dataclass(frozen=True)
class Case:
    """A named recipe for one call, which a study checks and times.

    values: `normal`, `full` or `uniform:LOW:HIGH`, or one for each input with `/` between them.
        `number:VALUE` makes an input a Python number.
        The default is `normal` for floats and `full` for integers.
    out: whether to pass `out=`, laid out like the result.
    operator: in a study of several operators, the one that it is for. By default it is for all.
    group: a label under which the report also sums up.
    build: instead of dtype and shape, `build(device, **sizes)` returns a Call, a tuple or a dict.
        Only copies of them are used, so an in-place kernel leaves the originals alone.
    bytes: how many a call must move, where that is not its inputs and results once each.
    flops: its floating-point operations, for a rate beside the time.
    sizes: whole numbers by name, which are logged, plotted against, shrunk and varied.
    shrinks: whether it may be made smaller for the interpreter.
    timer: a Timer's method for this case, in place of the study's. Small cases need "kernel".
    count: how often this call comes in a real run. The report then also weighs the cases by it.
    """

    dtype: Any = None
    shape: Any = None
    layout: str = "contiguous"
    values: str = ""
    out: bool = False
    name: str = ""
    operator: str = ""
    group: str = ""
    build: Callable[..., Any] | None = None
    bytes: int | None = None
    flops: int | None = None
    sizes: Mapping[str, int] | None = field(default=None, hash=False)
    shrinks: bool = True
    timer: str = ""
    count: int | None = None

    def __post_init__(self) -> None:
        if self.timer not in ("", *TIMERS):
            raise BadInput(f"a case's timer is one of {', '.join(TIMERS)}, not {self.timer!r}")
        for name in ("bytes", "flops", "count"):
            if (count := getattr(self, name)) is not None:
                if not isinstance(count, Real) or not 1 <= float(count) < inf:
                    raise BadInput(f"a case's {name} must be a positive number, not {count!r}")
                object.__setattr__(self, name, int(float(count)))
        if self.sizes is not None:
            named = isinstance(self.sizes, Mapping) and all(isinstance(each, str) for each in self.sizes)
            if (
                self.build is None
                or not named
                or not all(isinstance(n, Integral) and n >= 0 for n in self.sizes.values())
            ):
                raise BadInput(f"sizes are whole numbers by name, for a case with build=, not {self.sizes!r}")
            object.__setattr__(self, "sizes", {name: int(n) for name, n in self.sizes.items()})
            object.__setattr__(self, "name", self.name or " ".join(f"{k}={n}" for k, n in self.sizes.items()))
        if self.build is not None:
            if not self.name or self.dtype is not None or self.shape is not None:
                raise BadInput("a case with build= needs a name or sizes, and takes no dtype or shape")
            return
        dtype, shape = parse_dtype(self.dtype), _shape(self.shape)
        values = self.values or ("normal" if dtype.is_floating_point else "full")
        drawn = [each for each in values.split("/") if ranges.number_in(each, dtype) is None]
        if not drawn:
            raise BadInput(f"values {values!r} leave no input to be a tensor")
        for each in drawn:
            ranges.bounds(each, dtype)
        if self.layout not in LAYOUTS:
            raise BadInput(f"unknown layout {self.layout!r}; choose from {', '.join(LAYOUTS)}")
        if LAYOUTS[self.layout] not in (None, len(shape)):
            raise BadInput(
                f"layout {self.layout!r} needs {LAYOUTS[self.layout]} dimensions, not shape {shape}"
            )
        words = [dtype_name(dtype), "x".join(map(str, shape)), self.layout, values, "out" * self.out]
        name = self.name or " ".join(word for word in words if word not in ("", "contiguous", "normal"))
        for attribute, value in (("dtype", dtype), ("shape", shape), ("values", values), ("name", name)):
            object.__setattr__(self, attribute, value)

    def call(self, inputs: int, device: torch.device | str, seed: int = 0) -> Call:
        """Build the Call for an operator of that many inputs. The same seed gives the same one."""
        call = self.built(inputs, torch.device(device), seed)
        return call.copy() if self.build else call

    def built(self, inputs: int, device: torch.device, seed: int = 0) -> Call:
        """Build the Call without copying it, so it may hold tensors that `build` keeps."""
        if self.build is None:
            return Call(*self.arguments(inputs, device, seed))
        try:
            with seeded(device, seed):
                built = self.build(device, **self.sizes or {})
        except Exception as error:
            cause = (
                f"case {self.name!r}: build raised {type(error).__name__}: {str(error).partition(chr(10))[0]}"
            )
            if isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in cause:
                raise torch.OutOfMemoryError(
                    f"case {self.name!r} does not fit in the memory of {device}"
                ) from None
            raise BadInput(cause) from error
        if built is None:
            raise BadInput(f"case {self.name!r}: build returned None; return the arguments, or a Call")
        return as_call(built)

    def arguments(self, inputs: int, device: torch.device | str, seed: int = 0) -> tuple[Any, ...]:
        """Build the positional arguments alone."""
        device = torch.device(device)
        if self.build is not None:
            return self.call(inputs, device, seed).args
        values = self.values.split("/")
        if len(values) not in (1, inputs):
            raise BadInput(f"case {self.name!r} gives {len(values)} value ranges for {inputs} inputs")
        if inputs < 2 and self.layout in ("mixed", "outer", "row"):
            raise BadInput(f"case {self.name!r}: layout {self.layout!r} needs an operator of two inputs")
        self._require_room(inputs, device)
        generator = None if device.type == "meta" else torch.Generator(device).manual_seed(seed)
        return tuple(self._input(i, values[i % len(values)], generator) for i in range(inputs))

    def _require_room(self, inputs: int, device: torch.device) -> None:
        # A check holds the inputs and the result twice, for the candidate and for the reference.
        tensors = 1 + {"outer": 0, "row": inputs - 1}.get(self.layout, inputs)
        needed = 2 * tensors * prod(self.shape) * self.dtype.itemsize
        if device.type != "meta" and needed > (memory := memory_of(device)):
            sizes = f"{needed >> 30:,} GiB or more, and {device} has {memory >> 30:,} GiB"
            raise torch.OutOfMemoryError(f"case {self.name!r} needs {sizes}")

    def _input(self, position: int, values: str, generator: torch.Generator | None) -> torch.Tensor | float:
        if (number := ranges.number_in(values, self.dtype)) is not None:
            return number

        def draw(*shape: int) -> torch.Tensor:
            if generator is None:
                return torch.empty(shape, dtype=self.dtype, device="meta")
            return ranges.draw(values, self.dtype, shape, generator)

        shape, second = self.shape, position == 1
        match self.layout:
            case "offset":
                return draw(prod(shape) + position + 1)[position + 1 :].view(shape)
            case "transposed":
                return draw(*shape).t()
            case "permuted":
                return draw(*shape).permute(2, 0, 1)
            case "mixed" if second:
                return draw(*shape[::-1]).t()
            case "outer":
                return draw(1, shape[1]) if second else draw(shape[0], 1)
            case "row" if second:
                return draw(shape[1])
            case "padded":
                return draw(shape[0], shape[1] + _PADDING)[:, : shape[1]]
        return draw(*shape)

    def as_data(self) -> dict[str, Any]:
        """Return what a record keeps of the case."""
        data: dict[str, Any] = {"name": self.name, "group": self.group, "out": self.out}
        data |= {name: n for name in ("bytes", "flops", "sizes", "count") if (n := getattr(self, name))}
        if self.build is None:
            data |= {
                "dtype": dtype_name(self.dtype),
                "shape": list(self.shape),
                "layout": self.layout,
                "values": self.values,
            }
        return data


def parse_dtype(dtype: Any) -> torch.dtype:
    if dtype_name(dtype) not in _DTYPES.split():
        raise BadInput(f"unknown dtype {dtype!r}; choose from {_DTYPES.replace(' ', ', ')}")
    return getattr(torch, dtype_name(dtype))


def _shape(shape: Any) -> tuple[int, ...]:
    try:
        if isinstance(shape, str):
            sizes = tuple(map(int, shape.split("x")))
        else:
            sizes = tuple(map(index, shape if isinstance(shape, Sequence) else [shape]))
    except (TypeError, ValueError):
        sizes = ()
    if not sizes or min(sizes) < 1:
        raise BadInput(f"a shape is positive whole numbers, such as 4096x4096 or (4096, 4096), not {shape!r}")
    return sizes
