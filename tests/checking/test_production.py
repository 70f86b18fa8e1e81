"""The sizes at which a kernel that has passed would break, and its recompiles."""

import inspect
from functools import partial

import pytest
import torch
import torch.nn.functional as F
import triton
import triton.language as tl

import workbench as wb
from workbench import ops
from workbench.backend import interpreter
from workbench.backend.device import platform_of
from workbench.backend.interpreter.far_programs import Broken, Probe, probing
from workbench.backend.interpreter.syntax import rewritten
from workbench.kernels.copysign import copysign
from workbench.kernels.elementwise import promotion
from workbench.kernels.elementwise.program import Programs
from workbench.reporting.document import report


@triton.jit
def _sums(x, out, width, AXIS: tl.constexpr, WIDE: tl.constexpr, BLOCK: tl.constexpr, ROWS: tl.constexpr):
    row, columns = tl.program_id(AXIS), tl.arange(0, BLOCK)
    if WIDE:
        row = row.to(tl.int64)
    tl.store(out + row, tl.sum(tl.load(x + row * width + columns, columns < width, 0)))


def sums(x, axis=0, wide=False, constant=lambda rows: 1):
    (rows, width), out = x.shape, x.new_empty(len(x))
    block = triton.next_power_of_2(width)
    _sums[(1, rows) if axis else (rows,)](x.contiguous(), out, width, axis, wide, block, constant(rows))
    return out


def row_sums(x):
    return x.sum(1)


def limits_of(function, width=4096, **options):
    signature = wb.Signature({"x": "rows width"}, **options)
    return wb.check(function, row_sums, example=(torch.randn(4, width),), signature=signature, budget=1)


def summary(verdict):
    return [(each.cause, each.name, each.size) for each in verdict.limits]


@pytest.mark.parametrize(("width", "rows"), [(4096, 524_288), (1000, 2_147_484)])
def test_an_int32_offset_has_its_exact_limit(width, rows):
    verdict = limits_of(sums, width)
    assert verdict and summary(verdict) == [("int32", "rows", rows), ("block", "width", 2**20)]
    assert verdict.limits[0].line == inspect.getsourcelines(_sums.fn)[1] + 5
    assert f"right up to {rows:,} rows (with width={width})" in verdict.detail
    assert "`row * width` is an int32" in verdict.detail


def test_64_bit_offsets_have_no_int32_limit_and_a_grids_second_axis_is_short():
    assert summary(limits_of(partial(sums, wide=True))) == [("block", "width", 2**20)]
    assert ("grid", "rows", 65535) in summary(limits_of(partial(sums, axis=1)))


@pytest.mark.parametrize(("rows", "status"), [(524_288, "passed"), (524_289, "wrong")])
def test_a_limit_below_the_largest_size_is_wrong(rows, status):
    verdict = limits_of(sums, largest={"rows": rows})
    assert (verdict.status, verdict.limits[0].size) == (status, 524_288)


def build(device, rows, width):
    return torch.randn(rows, width, device=device)


def test_a_case_that_was_shrunk_is_held_to_its_real_size(tmp_path):
    cases = [wb.Case(build=build, sizes={"rows": rows, "width": 4096}) for rows in (8192, 600_000)]
    cases.append(wb.Case("float32", (600_000, 4096)))
    study = wb.Study("sums", row_sums, cases, device="cpu", logs=tmp_path, budget=1)
    assert study.try_out(sums).status.tolist() == ["passed", "wrong", "wrong"]
    study.iterate("narrow", sums, cases=cases[:1])
    path = report.export(tmp_path, "sums")
    assert "is right up to" in path.read_text().partition("## Result")[2].partition("\n## ")[0]


@triton.jit
def _write(k, cache, slots, WIDE: tl.constexpr, SALT: tl.constexpr):
    token, columns = tl.program_id(0).to(tl.int64), tl.arange(0, 64)
    slot = tl.load(slots + token)
    if WIDE:
        slot = slot.to(tl.int64)
    # This wraps on purpose, and on any call.
    columns = (columns + (columns * 0 + SALT) * SALT * 64) & 63
    tl.store(cache + slot * 64 + columns, tl.load(k + token * 64 + columns))


@pytest.mark.parametrize(("wide", "found"), [(False, [("int32", "slots", 2**25)]), (True, [])])
def test_a_wrap_is_followed_through_a_loaded_id(wide, found):
    def write(k, cache, slot_mapping):
        assert slot_mapping.max().item() < len(cache) and k.device == slot_mapping.device
        _write[(len(k),)](k, cache, slot_mapping, wide, 1_000_003)

    def reference(k, cache, slot_mapping):
        cache[slot_mapping] = k

    roles = {"k": "tokens 64", "cache": "slots 64", "slot_mapping": wb.Ids("tokens", "slots", distinct=True)}
    example = torch.randn(3, 64), torch.randn(8, 64), torch.tensor([5, 0, 2], dtype=torch.int32)
    verdict = wb.check(write, reference, example=example, signature=wb.Signature(roles), budget=1)
    assert verdict and summary(verdict) == found


@pytest.mark.slow
@pytest.mark.parametrize("name", ["rms_norm", "cross_entropy"])
def test_our_row_wise_operators_have_no_limit(name):
    x = torch.randn(8, 512, dtype=torch.bfloat16)
    function, reference, other = {
        "rms_norm": (
            partial(ops.rms_norm, eps=1e-6),
            lambda x, w: F.rms_norm(x, w.shape, w, 1e-6),
            (x[0] * 2,),
        ),
        "cross_entropy": (ops.cross_entropy, F.cross_entropy, (torch.randint(512, (8,)),)),
    }[name]
    verdict = wb.check(function, reference, example=(x, *other), backward=True, budget=1)
    assert verdict and verdict.limits == () and "could not be found" not in verdict.detail


def run_the_engines_ends(count, layout):
    x = torch.empty(-(-count // 4098), 4098, dtype=torch.float16, device="meta")
    other = {"dense": x, "transposed": x.new_empty(x.shape[::-1]).T, "broadcast": x[:1]}
    inputs = (x, other[layout]) if layout in other else (x[:, ::2], x[:, 1::2])
    programs = Programs(copysign.definition, platform_of(torch.device("cpu")), 32, lambda _: (), lambda x: x)
    program, grid, fixed = programs.prepare(inputs, promotion.describe(copysign.definition, inputs), {})
    with probing(probe := Probe(lambda *_: 0)):
        values = interpreter._values(program.parameters, ((1 << 52, 2 << 52, 3 << 52), *fixed))
        probe.run_ends(lambda: rewritten(program.kernel.fn)(*values), (grid, 1, 1))
    return grid


@pytest.mark.parametrize("layout", ["dense", "transposed", "broadcast", "stepped"])
def test_the_engine_of_our_elementwise_operators_does_not_wrap(layout, monkeypatch):
    for count in (2**31 - 8192, 2**31 + 1, 2**33 + 5, 2**34):
        assert 0 < run_the_engines_ends(count, layout) < 2**31
    # With 32-bit indices throughout it would wrap, which shows that the probe can tell.
    monkeypatch.setattr("workbench.kernels.elementwise.program.NARROW_LIMIT", 2**62)
    with pytest.raises((Broken, OverflowError)):
        run_the_engines_ends(2**31 + 2**20, layout)


@pytest.mark.parametrize(("constant", "named"), [(int, True), (triton.next_power_of_2, False)])
def test_a_constexpr_that_follows_the_batch_is_named(constant, named):
    function = partial(sums, constant=constant)
    verdict = wb.check(
        function, row_sums, example=(torch.randn(8, 32),), skip=("layouts", "values"), budget=10
    )
    assert verdict and verdict.coverage.recompiles == (["ROWS of _sums"] if named else [])
    assert ("compiled anew for each value of ROWS" in verdict.detail) == named


@pytest.mark.gpu
@pytest.mark.parametrize(("axis", "width"), [(0, 1024), (0, 1000), (1, 16)])
def test_a_gpu_breaks_just_past_the_limit(axis, width):
    limit = next(each for each in limits_of(partial(sums, axis=axis), width).limits if each.name == "rows")
    # An int32 wraps to the 2^31 elements before the rows, so those are allocated too.
    memory = torch.zeros((2**32 if axis == 0 else 2**31) + 2**22, device="cuda", dtype=torch.float16)
    memory[2**31 :] = 1
    rows = memory[2**31 :][: (limit.size + 1) * width].view(-1, width)
    assert (sums(rows[:-1], axis) == width).all()
    if limit.cause == "grid":
        with pytest.raises(RuntimeError, match="invalid argument"):
            sums(rows, axis)
    else:
        assert sums(rows, axis)[-1] == 0


@triton.jit
def _pick(table, order, out, width):
    row = tl.load(order + tl.program_id(0)) - 1
    if row >= 0:
        tl.store(out + tl.program_id(0), tl.load(table + row * width))


def test_ids_that_a_launcher_derives_hide_no_limit_and_take_no_memory():
    def first_column(table, ids):
        order = (ids + torch.ones_like(torch.arange(len(ids), device=ids.device))).int()
        _pick[(len(ids),)](table, order, out := table.new_empty(len(ids)), table.shape[1])
        return out

    roles = {"table": "rows width", "ids": wb.Ids("count", into="rows")}
    signature = wb.Signature(roles, largest={"rows": 2**30, "count": 2**30}, layouts="contiguous")
    example = torch.randn(5, 8), torch.tensor([4, 0, 2])
    verdict = wb.check(
        first_column, lambda table, ids: table[ids, 0], example=example, signature=signature, budget=0
    )
    assert verdict.status == "wrong" and verdict.limits[0].size == 2**28
