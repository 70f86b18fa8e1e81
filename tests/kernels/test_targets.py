"""Ahead-of-time compiles, which need no GPU."""

import re
from itertools import product

import pytest
import torch

import workbench as wb
from tests.support import FLOATS, INTEGERS
from workbench.backend.device import Platform, chip_named
from workbench.calls.call import Call
from workbench.kernels.copysign import copysign
from workbench.kernels.division import div, fast_div
from workbench.kernels.elementwise.program import Programs
from workbench.kernels.elementwise.promotion import describe
from workbench.kernels.exponentials import exp
from workbench.kernels.gcd import gcd
from workbench.kernels.lcm import lcm
from workbench.kernels.lgamma.tabled import lgamma
from workbench.kernels.logarithms import log10
from workbench.kernels.nextafter import nextafter
from workbench.kernels.rad2deg import rad2deg
from workbench.kernels.remquo import remquo
from workbench.kernels.rounded_division import floor_div
from workbench.profiling.inspection import launches

pytestmark = pytest.mark.slow

KERNELS = [
    *product([lcm, gcd], INTEGERS),
    *product([rad2deg, copysign, nextafter, log10, exp, lgamma], FLOATS),
    *product([div, fast_div, remquo], FLOATS[1:]),
    *product([floor_div], INTEGERS + FLOATS[2:]),
]


def empty(*shape, dtype=torch.float16):
    return torch.empty(shape, dtype=dtype, device="meta")


def pair(layout, n=2048, dtype=torch.float16):
    def e(*shape):
        return empty(*shape, dtype=dtype)

    return {
        "dense": (e(n, n), e(n, n)),
        "odd length": (e(n * n + 1), e(n * n + 1)),
        "offset": (e(n * n + 1)[1:], e(n * n + 2)[2:]),
        "mixed": (e(n, n), e(n, n).t()),
        "outer": (e(n, 1), e(1, n)),
        "row": (e(n, n), e(n)),
        "odd row": (e(n, n + 1), e(n + 1)),
        "odd outer": (e(n, 1), e(1, n + 1)),
        "padded": (e(n, n + 25)[:, : n - 6], e(n, n + 25)[:, : n - 6]),
        "channels": (e(n, 32), e(32)),
    }[layout]


LAYOUTS = ["dense", "odd length", "offset", "mixed", "outer", "row", "odd outer", "channels"]
LAYOUTS += (GATHERED := ["odd row", "padded"])


def compiled(kernel, target, dtype):
    return kernel.compile_for(
        target, *[empty(4096, dtype=dtype)] * (1 if kernel in (rad2deg, log10, exp, lgamma) else 2)
    )


@pytest.mark.parametrize(("kernel", "dtype"), KERNELS, ids=lambda each: getattr(each, "__name__", str(each)))
def test_every_operator_and_dtype_compiles_for_nvidia_and_amd(kernel, dtype):
    assert "ld.global.v" in compiled(kernel, "sm_90", dtype).asm["ptx"]
    portable = compiled(kernel, "gfx942", dtype)
    assert "load_dwordx4" in portable.asm["amdgcn"]
    assert "inline_asm" not in portable.asm["ttir"]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("kernel", [rad2deg, copysign, nextafter], ids=lambda each: each.__name__)
def test_the_portable_path_has_no_16_bit_bitcast_to_store(kernel, dtype):
    assert not re.search(
        r"tt\.bitcast.*-> tensor<\d+x(i16|f16|bf16)>", compiled(kernel, "gfx942", dtype).asm["ttir"]
    )


@pytest.mark.parametrize("target", ["sm_80", "sm_89"])
@pytest.mark.parametrize(
    ("kernel", "dtype"), [(lcm, torch.int8), (lcm, torch.int64), (rad2deg, torch.bfloat16)]
)
def test_a_sample_compiles_for_older_chips(kernel, dtype, target):
    assert f".target {target}" in compiled(kernel, target, dtype).asm["ptx"]


def test_a_chip_with_slow_float64_gets_none():
    assert "f64" in compiled(lcm, "sm_80", torch.int64).asm["ttir"]
    assert "f64" not in compiled(lcm, "sm_89", torch.int64).asm["ttir"]


@pytest.mark.parametrize("target", ["sm_80", "sm_89", "sm_90"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_keep_their_vectors(layout, target):
    ptx = copysign.compile_for(target, *pair(layout)).asm["ptx"]
    words = "v2" if layout in GATHERED else "v4"
    assert f"st.global.{words}.b32" in ptx
    assert (f"ld.global.{words}.b32" in ptx) == (layout not in ("padded", "odd outer"))
    if layout in ("dense", "mixed", "row", "channels"):  # Others read an edge or a column singly.
        assert "ld.global.b16" not in ptx


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_compile_for_amd(layout):
    store = "store_dwordx2" if layout in GATHERED else "store_dwordx4"
    assert store in nextafter.compile_for("gfx942", *pair(layout)).asm["amdgcn"]


@pytest.mark.parametrize("layout", ["mixed", "outer", "padded"])
def test_a_loop_over_the_block_compiles_in_every_walk(layout):
    assert "redux.sync" in lcm.compile_for("sm_90", *pair(layout, dtype=torch.int32)).asm["ptx"]


@pytest.mark.parametrize("block", [16, 256])
@pytest.mark.parametrize("width", [48, 4096])
def test_packed_assembly_compiles_on_a_broadcast_column_with_any_block(block, width):
    column, rows = empty(4096, 1, dtype=torch.int8), empty(4096, width, dtype=torch.int8)
    assert "prmt" in lcm.configure(wb.Launch(block)).compile_for("sm_90", column, rows).asm["ptx"]


def test_new_sizes_share_a_few_binaries():
    def binaries(*calls):
        chip = chip_named("sm_90")
        programs = Programs(copysign.definition, chip.platform, 32, lambda _: [], lambda program: program)
        return len({programs.prepare(x, describe(copysign.definition, x), {}).loaded for x in calls})

    sizes = [2, 15, 16, 17, 48, 100, 504, 1000, 1024, 4097, 65536, 10**6 + 1]
    assert binaries(*[(empty(n), empty(n)) for n in [1, *sizes]]) == 2
    for shapes in (lambda m, n: (empty(m, n), empty(n)), lambda m, n: (empty(m, n), empty(n, m).t())):
        assert binaries(*[shapes(m, n) for m, n in product(sizes[:7], repeat=2)]) <= 4
        # A sequence length changes at every step, and the width beside it stays.
        assert max(binaries(*[shapes(m, n) for m in range(200, 9000, 37)]) for n in (77, 768, 4097)) <= 4


def test_launch_settings_can_differ_by_target():
    tuned = rad2deg.configure(launch={"gfx942": wb.Launch(warps=2), None: wb.Launch(warps=8)})
    assert [tuned.compile_for(each, empty(4096)).metadata.num_warps for each in ("gfx942", "sm_90")] == [2, 8]


@pytest.mark.parametrize(("model", "loads"), [("NVIDIA H100", 4), ("NVIDIA H200", 1)])
def test_a_lone_16_bit_input_has_its_devices_loads_in_flight(model, loads):
    chip = chip_named("sm_90")._replace(platform=Platform(model, "nvidia"))
    [(_, launch, _)] = launches(rad2deg, Call(empty(1 << 24)), chip)
    assert launch.kernel.asm["ptx"].count("ld.global.v4") == loads


def test_16_bit_floor_division_compiles_with_its_small_blocks():
    assert "ld.global.v2.b32" in compiled(floor_div, "sm_90", torch.bfloat16).asm["ptx"]
    assert "store_dword" in compiled(floor_div, "gfx942", torch.bfloat16).asm["amdgcn"]
