"""What the row-wise operators share, tried on a third one."""

import re

import pytest
import torch
import triton.language as tl
from hypothesis import given
from hypothesis import strategies as st
from torch import Tensor

from tests.kernels.rows.support import step
from workbench import ops
from workbench.backend.ahead_of_time import compile_call, disassemble
from workbench.backend.device import chip_named
from workbench.kernels import rows
from workbench.kernels.rows import tile as tiles


@rows.kernel
def _softmax(x, y, count, width, shares, T: tl.constexpr):
    tile = tiles.at(tl.program_id(0), count, width, T)
    values = tiles.load(x, tile, T, float("-inf"))
    peak, powers = tl.where(tile.live, tiles.reduce(values, tile, shares, 0, T, MAX=True), 0), ()
    for i in tl.static_range(T.chunks):
        powers += (tl.exp(values[i] - peak),)
    total = tiles.reduce(powers, tile, shares, 1, T)
    for i in tl.static_range(T.chunks):
        tiles.store(y, tile, i, powers[i] / total, T)


@rows.kernel
def _softmax_backward(y, dy, dx, count, width, shares, T: tl.constexpr):
    tile = tiles.at(tl.program_id(0), count, width, T)
    values, incoming = tiles.load(y, tile, T), tiles.load(dy, tile, T)
    mean = tiles.dot(values, incoming, tile, shares, 0, T)
    for i in tl.static_range(T.chunks):
        tiles.store(dx, tile, i, values[i] * (incoming[i] - mean), T)


def launched(kernel, x, *others, reductions):
    result = x.new_empty(x.shape)
    if rows.has_work(x):
        rows.Grid(rows.whole(x.shape[-1], x.itemsize), x, *others).launch(
            kernel, result, reductions=reductions
        )
    return result


@rows.operator
def row_softmax(x: Tensor) -> Tensor:
    return launched(_softmax, x, reductions=2)


@rows.operator
def row_softmax_backward(y: Tensor, dy: Tensor) -> Tensor:
    return launched(_softmax_backward, y, dy, reductions=1)


softmax = rows.differentiable(
    row_softmax, row_softmax_backward, lambda _, dy, x, y: (row_softmax_backward(y, dy),), saves_result=True
)


@pytest.mark.parametrize("width", [5, 768, 30001])
def test_a_third_operator_is_a_kernel_and_a_launcher_for_each_pass(width, device):
    x, incoming = torch.randn(2, 3, 2, width, device=device).transpose(1, 2)
    got, wanted = (step(each, (5 * x - 200,), incoming) for each in (softmax, lambda x: x.softmax(-1)))
    torch.testing.assert_close(got, wanted, atol=1e-6, rtol=1e-4)


def test_a_reduction_that_the_launch_does_not_count_is_refused_at_any_width():
    with pytest.raises(Exception, match="must count every reduction"):
        launched(_softmax, torch.ones(2, 5), reductions=1)


@given(st.integers(1, 30000), st.sampled_from([2, 4, 8]))
def test_only_the_last_chunk_of_a_whole_row_is_ragged(width, itemsize):
    for each in (
        rows.whole(width, itemsize),
        rows.persistent(width, itemsize, 2 * itemsize, torch.device("cpu")),
    ):
        assert each.block * (each.chunks - 1) < width
        assert width <= each.block * each.chunks or width > 12288
        assert each.rows.bit_count() == each.block.bit_count() == 1


def compiled(target, dtype, width, weight_dtype=None):
    x, weight = (
        torch.empty(64, width, dtype=dtype, device="meta"),
        torch.empty(width, dtype=weight_dtype or dtype, device="meta"),
    )

    def loss(x, weight):
        return ops.cross_entropy(ops.rms_norm(x, weight), x.new_empty(64, dtype=torch.int64))

    found = compile_call(lambda: step(loss, (x, weight), x.new_empty(())), chip_named(target))[1]
    assert [name for name, _ in found if name.startswith("_")][-1] == "_sum_down"
    return [each.kernel for _, each in found]


@pytest.mark.slow
@pytest.mark.parametrize(("target", "dtype"), [("sm_89", torch.float32), ("gfx942", torch.float16)], ids=str)
def test_they_compile_for_other_chips(target, dtype):
    assert len(compiled(target, dtype, 1001)) == 6


@pytest.mark.slow
def test_the_widest_tiles_fit_in_shared_memory():
    assert (
        max(each.metadata.shared for each in compiled("sm_90", torch.bfloat16, 16384, torch.float32))
        <= 227 << 10
    )


@pytest.mark.slow
@pytest.mark.parametrize("width", [18432, 32768])
def test_a_wide_row_is_shared_among_the_threads_and_does_not_spill(width):
    for kernel in compiled("sm_90", torch.bfloat16, width):
        # Triton 3.8 keeps a few addresses on the stack, where a spilled tile would take hundreds of bytes.
        assert int(re.search(r"STACK:(\d+)", disassemble(kernel.asm["cubin"])[1])[1]) <= 64
        if width == 32768:
            assert not re.search(r"convert_layout.*tensor<1x2048x", kernel.asm["ttgir"])


@pytest.mark.slow
def test_an_odd_vocabulary_is_read_and_written_in_whole_vectors():
    logits, target = torch.empty(64, 50257, device="meta").bfloat16(), torch.empty(64, device="meta").long()
    found = compile_call(
        lambda: step(ops.cross_entropy, (logits, target), logits[0, 0]), chip_named("sm_90")
    )[1]
    wide = [re.findall(r"(ld|st)\.global\S*\.v4\.b32", each.kernel.asm["ptx"]) for _, each in found]
    assert (wide[0], wide[2]) == (["ld", "ld"], ["ld", "ld", "st", "st"])
