import pytest
import torch
import triton
import triton.language as tl
from click.testing import CliRunner
from triton.tools.tensor_descriptor import TensorDescriptor

import workbench as wb
from workbench import ops
from workbench.cli import main
from workbench.profiling import instructions

pytestmark = pytest.mark.slow


def empty(count, dtype=torch.float32):
    return torch.empty(count, dtype=dtype, device="meta")


@triton.autotune([triton.Config({"BLOCK": 1024}, num_warps=4), triton.Config({"BLOCK": 64})], key=[])
@triton.jit
def powers(source, target, count, STEPS: tl.constexpr, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(source + i, i < count)
    for _ in tl.static_range(STEPS):
        x = tl.fma(x, x, x)
    tl.store(target + i, x, i < count)


def launch(x, steps=10):
    out = torch.empty_like(x)
    powers[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, out, len(x), steps)
    return out


def test_a_plain_kernels_arithmetic_is_counted_for_each_element():
    short, long = (wb.inspect(launch, empty(1 << 20, torch.float64), steps) for steps in (10, 30))
    table = short.beside(long)
    assert table.loc["float64 pipe"].tolist() == [10, 30]
    assert table.loc["elements a thread"].tolist() == [8, 8]
    assert sum(line.startswith("+DFMA") for line in short.diff(long, "sass").splitlines()) >= 20 * 8
    assert short.diff(short, "ptx") == ""


@triton.jit
def by_descriptors(a, b, c, depth, STEP: tl.constexpr):
    total = tl.zeros((64, 64), tl.float32)
    for start in range(0, depth, STEP):
        total = tl.dot(a.load([0, start]), b.load([start, 0]), total)
    c.store([0, 0], total.to(tl.float16))


def test_a_kernel_that_walks_memory_has_its_settings_and_products_but_no_count_for_each_element():
    def multiply(a, b):
        tensors, tiles = (a, b, a.new_empty(64, 64)), ([64, 32], [32, 64], [64, 64])
        by_descriptors[(1,)](*map(TensorDescriptor.from_tensor, tensors, tiles), len(b), 32, num_stages=2)

    a = empty((64, 256), torch.float16)
    [kernel] = wb.inspect(multiply, a, a.view(256, 64)).kernels
    assert kernel.summary["settings"] == "STEP=32, num_stages=2"
    assert (kernel.summary["tensor instructions"], kernel.summary["stores"]) == ("2 wgmma", "1 by TMA")
    assert not {"instructions an element", "elements a thread"} & kernel.summary.keys()


@pytest.mark.parametrize(("target", "per_thread"), [("sm_90", 8), ("gfx942", 4)])
def test_an_odd_length_shows_as_narrow_loads(target, per_thread):
    [even], [odd] = (wb.inspect(launch, empty(n), target=target).kernels for n in (4096, 4095))
    assert even.summary["loads"] == even.summary["stores"] == f"{per_thread // 4} of 16 B"
    assert odd.summary["loads"] == f"{per_thread} of 4 B"


def test_each_launch_of_a_call_has_a_column():
    table = wb.inspect(lambda x: ops.log(launch(ops.exp2(x))), torch.ones(8192, dtype=torch.float16)).table()
    assert table.columns.tolist() == ["exp2", "powers", "log"]
    assert table.loc["special pipe"].tolist() == [1, 0, 1]
    assert ops.exp2(torch.ones(1)).item() == 2  # and calls run again afterwards


def test_a_limit_on_registers_shows_as_spills():
    def spreads(x):
        return x * tl.sum(x) + tl.max(x)

    free, tight = (wb.elementwise(spreads, launch=wb.Launch(8192, 4, registers=n)) for n in (None, 32))
    table = wb.inspect(free, empty(1 << 20)).beside(wb.inspect(tight, empty(1 << 20)))
    assert table.loc["registers"].iloc[0] > 64 > table.loc["registers"].iloc[1] == 32
    assert table.loc["spilled bytes"].iloc[0] == 0 < table.loc["spilled bytes"].iloc[1]


@pytest.mark.parametrize(
    ("opcode", "pipe", "access"),
    [
        ("LDG.E.128.CONSTANT", "memory", ("load", 16)),
        ("STG.E.U16", "memory", ("store", 2)),
        ("LDG.E", "memory", ("load", 4)),
        ("LDS.128", "memory", None),
        ("LDGDEPBAR", "memory", None),
        ("LDC.64", "uniform", None),
        ("I2F.S16", "special", None),
        ("I2FP.F32.S32", "integer", None),
        ("IMAD.WIDE", "fma", None),
        ("REDUX.MAX.S32", "integer", None),
        ("HGMMA.64x128x16.F32", "tensor", None),
        ("global_load_ushort", "memory", ("load", 2)),
        ("buffer_store_dwordx2", "memory", ("store", 8)),
        ("global_load_b128", "memory", ("load", 16)),
        ("global_load_d16_hi_b16", "memory", ("load", 2)),
        ("v_rcp_f64_e32", "special", None),
        ("v_fma_f64", "float64", None),
        ("s_waitcnt", "control", None),
    ],
)
def test_opcodes(opcode, pipe, access):
    assert (instructions.pipe(opcode), instructions.access(opcode)) == (pipe, access)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("log --dtype float16", 0, "4 of 16 B"),
        ("log --dtype float16 --show sass", 0, "MUFU.LG2"),
        ("gcd --target gfx942 --show amdgcn", 0, "s_endpgm"),
        ("div --diff fast_div --show ptx", 0, "+rcp.approx.ftz.f32"),
        ("{file}:scaled --diff rad2deg", 0, "scaled"),
        ("{file}:in_torch", 2, "launched no Triton kernel"),
        ("{file}:broken", 1, "is not defined"),
        ("log --shape 1001", 0, "of 4 B"),
        ("log --shape wide", 2, "a shape is positive whole numbers"),
        ("log --show amdgcn", 2, "it has ttir, ptx, sass"),
        ("log --target h100", 2, "unknown target"),
        ("gcd --dtype float16", 2, "gcd takes only"),
        ("lg", 2, "no operator 'lg'"),
    ],
)
def test_the_command(arguments, status, message, tmp_path):
    (tmp_path / "k.py").write_text(
        "import triton.language as tl, workbench as wb\n"
        "@wb.elementwise\ndef scaled(x, BY: tl.constexpr = 3):\n    return x * BY\n"
        "@wb.elementwise\ndef broken(x):\n    return y\n"
        "def in_torch(x):\n    return x + 1\n"
    )
    outcome = CliRunner().invoke(main, ["inspect", *arguments.format(file=tmp_path / "k.py").split()])
    assert (outcome.exit_code, message in outcome.output) == (status, True), outcome.output
