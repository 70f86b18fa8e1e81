import random
from math import prod

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from tests.support import FLOATS, INTEGERS, assert_same, random_bits
from workbench import ops
from workbench.kernels.elementwise import geometry, program

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("small_blocks")]


@wb.elementwise
def difference(a, b):
    return a - b


@st.composite
def view_recipes(draw, shape, may_broadcast=True):
    if may_broadcast:
        shape = [draw(st.sampled_from([size, size, size, 1])) for size in shape]
        shape = shape[draw(st.sampled_from([0, 0, 0, 1])) :]
    order = draw(st.one_of(st.just(range(len(shape))[::-1]), st.permutations(range(len(shape)))))
    strides, reach = [0] * len(shape), draw(st.sampled_from([1, 1, 1, 2]))
    for axis in order:
        strides[axis] = reach
        reach = reach * max(shape[axis], 1) + draw(st.sampled_from([0, 0, 0, 3, 16]))
    if may_broadcast and shape and draw(st.integers(0, 5)) == 0:
        strides[draw(st.integers(0, len(shape) - 1))] = 0
    return shape, strides, draw(st.sampled_from([0, 0, 1, 5, 16])), reach


def build(recipe, dtype, device):
    shape, strides, offset, reach = recipe
    buffer = (torch.randn(offset + reach + 20) * 50).clamp(-100, 100).to(torch.int16).to(device, dtype)
    return buffer, buffer.as_strided(shape, strides, offset)


SHAPES = st.lists(st.sampled_from([1, 2, 3, 8, 37, 64, 70]), max_size=5).filter(lambda s: prod(s) <= 10_000)


def examples(device):
    return settings(max_examples=60 if device.type == "cpu" else 12)  # on a GPU each one compiles


@pytest.mark.parametrize("dtype", [torch.int8, torch.float16, torch.float32, torch.float64])
def test_any_views_give_torchs_values_and_strides(dtype, device):
    @examples(device)
    @given(st.data(), SHAPES)
    def check(data, shape):
        a, b = (build(data.draw(view_recipes(shape)), dtype, device)[1] for _ in range(2))
        got, wanted = difference(a, b), a - b
        assert_same(got, wanted)
        assert got.stride() == wanted.stride()

    check()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_any_out_view_is_written_and_nothing_around_it(dtype, device):
    @examples(device)
    @given(st.data(), SHAPES)
    def check(data, shape):
        a, b = (build(data.draw(view_recipes(shape, False)), dtype, device)[1] for _ in range(2))
        recipe = data.draw(view_recipes(shape, False))
        buffer, out = build(recipe, dtype, device)
        wanted = buffer.clone()
        wanted.as_strided(*recipe[:3]).copy_(torch.nextafter(a.cpu(), b.cpu()))
        assert ops.nextafter(a, b, out=out) is out
        assert_same(buffer, wanted)

    check()


@pytest.mark.parametrize("layout", ["offset", "mixed", "outer", "row", "padded"])
@pytest.mark.parametrize("dtype", [torch.int8, torch.float16, torch.float32])
def test_randomly_drawn_sizes(dtype, layout, device, monkeypatch):
    """They are large enough to hold several periods, or several blocks in a row."""
    monkeypatch.setattr(geometry, "INTERPRETER_BLOCK", 1 << 14)
    rng = random.Random(f"{dtype} {layout}")
    for width in [rng.randrange(2, 9), rng.randrange(9, 700), rng.randrange(20_000, 60_000)]:
        case = wb.Case(dtype, (rng.randrange(200_000, 300_000) // width, width), layout)
        a, b = case.arguments(2, device)
        assert_same(difference(a, b), a - b)


def layouts(make):
    return {
        "odd length": (make(5003), make(5003)),
        "offset": (make(3001)[1:], make(3007)[7:]),
        "mixed": (make(96, 160), make(160, 96).t()),
        "mixed, odd and batched": (make(3, 67, 131), make(3, 131, 67).mT),
        "channels last with contiguous": (make(2, 8, 12, 64).permute(0, 3, 1, 2), make(2, 64, 8, 12)),
        "outer": (make(15, 1), make(1, 2048)),
        "row, batched": (make(2, 16, 2048), make(2, 1, 2048)),
        "odd row": (make(9, 301), make(301)),
        "column": (make(9, 301), make(9, 1)),
        "padded": (make(9, 331)[:, 2:302], make(9, 305)[:, :300]),
        "narrow": (make(500, 3), make(3)),
        "several periods": (make(2503, 7), make(2503, 1)),
        "few odd rows": (make(3, 9001), make(9001)),
        "stepped": (make(5001)[::2], make(7503)[::3]),
        "sliding windows": (make(300).unfold(0, 80, 1), make(221, 80)),
        "rank 9": (make(*[2] * 9), make(*[2] * 9).permute(8, 0, 7, 1, 6, 2, 5, 3, 4)),
        "empty": (make(0, 5), make(5)),
    }


LAYOUTS = list(layouts(torch.empty))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("name", "dtype"),
    [("nextafter", torch.float16), ("copysign", torch.float64), ("lcm", torch.int8), ("lcm", torch.int32)],
)
def test_each_walk_with_the_shipped_operators(name, dtype, layout, device):
    a, b = layouts(lambda *shape: (torch.randn(shape) * 30).to(device, dtype))[layout]
    assert_same(getattr(ops, name)(a, b), getattr(torch, name)(a, b))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_walk_with_64_bit_indices(layout, monkeypatch):
    monkeypatch.setattr(program, "NARROW_LIMIT", 0)
    a, b = layouts(torch.randn)[layout]
    assert_same(difference.configure()(a, b), a - b)


@pytest.mark.parametrize("dtype", [torch.int8, torch.int16, torch.int32, torch.int64])
def test_every_pair_of_misalignments(dtype, device):
    source = random_bits(dtype, 200, device=device)
    for start in range(16 // dtype.itemsize):
        for target in range(16 // dtype.itemsize):
            buffer = torch.zeros_like(source)
            difference(source[start : start + 99], 1, out=buffer[target : target + 99])
            assert torch.equal(
                buffer, torch.nn.functional.pad(source[start : start + 99] - 1, (target, 101 - target))
            )


def test_the_math_never_sees_data_outside_a_view(device):
    @wb.elementwise
    def block_maximum(x):
        return x * 0 + x.max()

    buffer = torch.full((6, 77), 99, dtype=torch.int32, device=device)
    buffer[:, 3:70] = 1
    assert block_maximum(buffer[:, 3:70]).unique().tolist() == [1]


@pytest.mark.parametrize("dtype", [*FLOATS, INTEGERS[3]])
def test_negative_bit_views(dtype, device):
    a, b = torch.tensor([[0, 1, -2, 3], [0, -1, 5, 0]], dtype=dtype, device=device)
    assert_same(difference(torch._neg_view(a), b), -a - b)
    assert_same(ops.copysign(a, torch._neg_view(b)), torch.copysign(a, -b))
    out = torch._neg_view(torch.empty_like(a))
    assert_same(difference(a, b, out=out).resolve_neg(), a - b)


@given(st.integers(1, 2**31 - 1), st.integers(0, 2**31 - 1))
@settings(max_examples=2000)
def test_division_by_multiplication(size, n):
    _, multiplier, shift = geometry.divisor(size)
    for value in (n, n // size * size, max(n // size * size - 1, 0)):
        assert ((value * (multiplier % 2**32) >> 32) + value) % 2**32 >> shift == value // size


@pytest.mark.gpu
@pytest.mark.xdist_group("large")
@pytest.mark.parametrize("layout", ["dense", "offset", "mixed", "outer", "far apart"])
def test_more_than_2_to_the_31_elements(layout):
    side = 46400
    data = random_bits(torch.int8, side * side + 1, device="cuda")
    square = data[:-1].view(side, side)
    a, b = {
        "dense": (data, data[5]),
        "offset": (data[1:], data[:-1]),
        "mixed": (square, square.t()),
        "outer": (square[:, :1], square[:1]),
        "far apart": (data[:: side * side], data[:2]),
    }[layout]
    assert torch.equal(difference(a, b), a - b)


@pytest.mark.gpu
@pytest.mark.parametrize("layout", ["offset", "mixed", "outer", "padded"])
def test_inputs_are_not_copied(layout):
    a, b = wb.Case("float16", (2048, 2048), layout).arguments(2, "cuda")
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    result = ops.copysign(a, b)
    assert torch.cuda.max_memory_allocated() - before == result.nbytes
