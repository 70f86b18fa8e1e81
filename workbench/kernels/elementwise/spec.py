"""Everything that a walk knows at compile time. Calls with equal specs share one binary."""

from dataclasses import dataclass

import triton.language as tl


@dataclass(frozen=True)
class Operand:
    dtype: tl.dtype
    """What the data means. Memory may carry it as an integer of the same width."""
    computed: tl.dtype
    """What the math reads or writes for it: the promoted dtype, or an output's own."""
    is_number: bool
    negated: bool
    alignment: int
    """The bytes that one access may move."""
    realigned: bool
    """Whether it is cut out of aligned vectors."""
    column_step: int | None = None
    """Its stride along the fastest dimension when that is 0 or 1, and otherwise None."""
    row_step: int | None = None


@dataclass(frozen=True)
class Spec:
    operands: tuple[Operand, ...]
    """The inputs, then the outputs."""
    inputs: int
    outputs: int
    returned: int
    stored: tuple[int, ...]
    """The math returns so many values, and the outputs are these of them."""
    bits: bool
    rows: int
    columns: int
    ragged: bool
    """Whether a row may end inside a vector."""
    shifted: bool
    """Whether a row may start inside one."""
    downward: bool
    """Whether consecutive programs go down the rows first."""

    def __post_init__(self) -> None:
        for name in ("inputs", "outputs", "rows", "columns"):  # loop bounds and shapes must be constexprs
            object.__setattr__(self, name, tl.constexpr(getattr(self, name)))
