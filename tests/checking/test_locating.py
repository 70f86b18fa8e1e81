"""What a wrong verdict says about where: the pattern, the map, the suspects and the reproducer."""

import inspect
import subprocess
import sys
from functools import partial

import pytest
import torch
import triton
import triton.language as tl

import workbench as wb
from workbench.reporting.document import report


@triton.jit
def _softmax(x, y, width, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    at = tl.program_id(0) * width + columns
    row = tl.load(x + at, columns < width, other=0)
    powers = tl.exp(row - tl.max(row))
    tl.store(y + at, powers / tl.sum(powers), columns < width)


def softmax(x):
    y, (rows, width) = torch.empty_like(x := x.contiguous()), x.shape
    _softmax[(rows,)](x, y, width, triton.next_power_of_2(width))
    return y


def line_of(kernel, offset):
    return inspect.getsourcelines(kernel.fn)[1] + offset


def test_a_fill_that_mends_the_kernel_is_named_with_its_line(device):
    verdict = wb.check(
        softmax, lambda x: x.softmax(-1), example=(torch.randn(8, 256, device=device),), budget=3
    )
    first = verdict.suspects[0]
    assert (first.file, first.line) == (__file__, line_of(_softmax, 4))
    assert first.reason == "it fills 106 lanes with 0; with float('-inf') it passes"
    assert (
        "`row = tl.load(x + at, columns < width, other=0)`" in verdict.detail and "pin=" not in verdict.detail
    )
    page = verdict._repr_html_()
    assert "columns &lt; width, other=0)</span>" in page and "data:image/png" in page and "Call(&lt;" in page


@triton.jit
def _doubled(x, y, width, FAULT: tl.constexpr):
    row, tile = tl.program_id(0), tl.program_id(1)
    columns = tile * 64 + tl.arange(0, 64)
    inside = columns < (width // 64 * 64 if FAULT == "unwritten" else width)
    shift = (tile == 1) if FAULT == "shifted" else 0
    values = tl.load(x + row * width + columns + shift, inside) * 2
    if FAULT == "rows" and row % 8 == 0:
        values *= 3
    if FAULT == "nan" and row == 2:
        values = (values - values) / 0
    tl.store(y + row * width + columns, values, inside)


def doubled(x, fault):
    _doubled[(len(x), triton.cdiv(x.shape[1], 64))](x, y := torch.empty_like(x), x.shape[1], fault)
    return y


def checked(fault):
    return wb.check(
        partial(doubled, fault=fault),
        lambda x: x * 2,
        example=(torch.randn(32, 150),),
        budget=0,
    )


@pytest.mark.parametrize(
    ("fault", "where", "how", "line"),
    [
        ("unwritten", "columns 128 to 149 of every row", "was never written", 4),
        ("rows", "every 8th row from 0", "is 3 times the right value", 8),
        ("nan", "row 2. Those elements are written by programs (2, *)", "is NaN", 10),
        ("shifted", "written by programs (*, 1)", "as [0, 64] holds that of [0, 65]", None),
    ],
)
def test_the_pattern_is_put_into_words(fault, where, how, line):
    verdict = checked(fault)
    assert where in verdict.detail and how in verdict.detail and "0x5555" not in verdict.detail
    assert line is None or line_of(_doubled, line) in [each.line for each in verdict.suspects[:3]]


@triton.jit
def _gather(cache, table, out, count, PAGE: tl.constexpr):
    token = tl.arange(0, 32)
    page = tl.load(table + token // PAGE, token < count, 0)
    tl.store(out + token, tl.load(cache + page * PAGE + token % 4, token < count), token < count)


def test_a_number_in_place_of_a_size_is_found():
    def gather(cache, table):
        _gather[(1,)](cache, table, out := cache.new_empty(24), 24, cache.shape[1])
        return out

    example = torch.randn(3, 8), torch.tensor([2, 0, 1])
    verdict = wb.check(gather, lambda cache, table: cache[table].flatten(), example=example, budget=0)
    assert verdict.suspects[0].reason == "with `PAGE` in place of `4` it passes"


def test_the_map_has_the_wrong_elements_and_the_tiles():
    [axes] = checked("shifted").plot().axes
    cells = axes.images[0].get_array()
    assert cells.shape == (32, 150) and cells[:, 64:128].all() and cells.sum() == 32 * 64
    assert [[64, 0], [64, 32]] in [each.tolist() for each in axes.collections[0].get_segments()]
    passed = wb.check(lambda x: x.sum(1), lambda x: x.sum(1), example=(torch.randn(4, 8),), budget=0)
    assert passed.plot().axes[0].images[0].get_array().tolist() == [[0] * 4]


def test_a_sequence_is_named_by_its_length_and_a_function_without_kernels_gets_no_line():
    def sums(x, cu_seqlens, least=0):
        parts = x.split(cu_seqlens.diff().tolist())
        return torch.cat([each.cumsum(0) + (len(each) < least) for each in parts])

    verdict = wb.check(
        partial(sums, least=2), sums, example=(torch.randn(12, 4), torch.tensor([0, 5, 6, 12]))
    )
    assert "only the sequence of length 1" in verdict.detail and verdict.suspects == ()
    assert [each.get_ydata()[0] for each in verdict.plot().axes[0].lines] == [5, 6]


class _HalfRight(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight):
        context.save_for_backward(weight)
        return (x * weight).sum(1)

    @staticmethod
    def backward(context, incoming):
        return incoming[:, None] * context.saved_tensors[0], None


def test_a_missing_gradient_is_named_and_belongs_to_the_backward_row(tmp_path):
    case = wb.Case(name="c", build=lambda device: (torch.randn(4, 8), torch.randn(8)))
    study = wb.Study("s", lambda x, w: (x * w).sum(1), [case], device="cpu", logs=tmp_path, backward=True)
    rows = study.iterate("half", _HalfRight.apply)
    assert rows.status.tolist() == ["passed", "wrong", "wrong"]
    assert rows.reason[1].startswith("the gradient of w is missing: the backward pass returns None")
    call = study.failing_call("half")
    found = torch.autograd.grad(call.bind(_HalfRight.apply)(), call.args, call.incoming, allow_unused=True)
    assert found[1] is None


def test_a_wrong_row_leads_to_its_verdict_and_the_report_shows_it(tmp_path):
    case = wb.Case(name="c", build=lambda device: (torch.randn(4, 150),))
    study = wb.Study("s", lambda x: x.softmax(-1), [case], device="cpu", logs=tmp_path, budget=0)
    study.iterate("padded", softmax)
    assert study.verdict("padded").suspects[0].line == line_of(_softmax, 4)
    text = (path := report.export(tmp_path, "s")).read_text()
    assert (
        f"| test\\_locating.py, line {line_of(_softmax, 4)} |" in text
        or f"| test_locating.py, line {line_of(_softmax, 4)} |" in text
    )
    assert "![Where it is wrong](s-wrong-1.png)" in text and path.with_name("s-wrong-1.png").exists()
    with pytest.raises(ValueError, match="has not seen 'other' go wrong"):
        study.verdict("other")


MINE = """
import torch
import triton
import triton.language as tl

@triton.jit
def kernel(x, y, width, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    row = tl.load(x + tl.program_id(0) * width + columns, {load})
    tl.store(y + tl.program_id(0), tl.max(tl.where(columns < width, row, {fill})))

def largest(x):
    y = x.new_empty(len(x))
    kernel[(len(x),)](x.contiguous(), y, x.shape[1], triton.next_power_of_2(x.shape[1]))
    return y
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "fault", [{"fill": "0"}, {"load": "columns <= width"}], ids=["value", "out of bounds"]
)
def test_a_reproducer_fails_until_the_kernel_is_mended(fault, tmp_path, monkeypatch):
    right = {"load": "columns < width", "fill": "float('-inf')"}
    (module := tmp_path / "my_largest.py").write_text(MINE.format(**right | fault))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "my_largest", raising=False)
    import my_largest

    verdict = wb.check(my_largest.largest, lambda x: x.amax(1), example=(-torch.rand(2, 3),), budget=0)
    path = verdict.reproducer(tmp_path / "test_fault.py")
    assert "import workbench" not in path.read_text()

    def outcome():
        words = [sys.executable, "-B", "-m", "pytest", "-q", "-p", "no:cacheprovider", path]
        return subprocess.run(words, capture_output=True, text=True, cwd=tmp_path).stdout.splitlines()[-1]

    assert outcome().startswith("1 failed")
    module.write_text(MINE.format(**right))
    assert outcome().startswith("1 passed")
    with pytest.raises(ValueError, match="is no reproducer"):
        verdict.reproducer(module)


def test_an_index_within_the_block_in_place_of_the_column_is_found():
    def copy(x):
        _copies_first_block[(2,)](x, y := torch.empty_like(x))
        return y

    verdict = wb.check(copy, torch.clone, example=(torch.randn(16),), budget=0)
    assert verdict.suspects[0].reason == "with `columns` in place of `lanes` it passes"


@triton.jit
def _copies_first_block(x, y):
    lanes = tl.arange(0, 8)
    columns = tl.program_id(0) * 8 + lanes
    tl.store(y + columns, tl.load(x + lanes))


def test_running_out_of_memory_does_not_list_the_cards_processes():
    def hungry(x):
        raise torch.OutOfMemoryError("Tried to allocate 4 GiB, and 1 GiB is free. Process 731 has 12 GiB.")

    verdict = wb.check(hungry, torch.clone, example=(torch.randn(16),))
    assert verdict.status == "not run" and verdict.detail.endswith("1 GiB is free.")
