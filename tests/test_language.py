"""The per-element functions, inside a user's own kernel."""

import pytest
import torch
import triton
import triton.language as tl
from triton.compiler import ASTSource

import workbench as wb
from tests.support import FLOATS, INTEGERS, NOT_ELEMENTWISE, assert_same, python
from workbench import catalog, language, ops
from workbench.backend.interpreter import running_on
from workbench.backend.program import target_named
from workbench.checking.judging.exact import as_outputs

pytestmark = pytest.mark.slow

OPERATORS = [
    (name, dtype)
    for name in language.__all__
    for dtype in (INTEGERS[::2] if name in ("gcd", "lcm") else FLOATS)
]


@triton.jit
def applying(inputs, outputs, count, FUNCTION: tl.constexpr, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = ()
    for k in tl.static_range(len(inputs)):
        values += (tl.load(inputs[k] + i, i < count),)
    results = FUNCTION(*values)
    if len(outputs) == 1:
        results = (results,)
    for k in tl.static_range(len(outputs)):
        tl.static_assert(results[k].dtype == outputs[k].dtype.element_ty)
        tl.store(outputs[k] + i, results[k], i < count)


def launcher(function, fusion=True, quotient=False):
    def launch(*inputs):
        outputs = (torch.empty_like(inputs[0]), torch.empty_like(inputs[0], dtype=torch.int32))[
            : 1 + quotient
        ]
        count, block = inputs[0].numel(), 256 if inputs[0].is_cuda else triton.next_power_of_2(len(inputs[0]))
        with running_on(inputs[0].device):
            applying[(triton.cdiv(count, block),)](
                inputs, outputs, count, function, block, enable_fp_fusion=fusion
            )
        return outputs if quotient else outputs[0]

    return launch


def test_every_operator_is_there():
    assert set(language.__all__) == set(ops.__all__) - {"override", *NOT_ELEMENTWISE}


@pytest.mark.parametrize(("name", "dtype"), OPERATORS, ids=str)
def test_each_keeps_its_operators_contract(name, dtype, device):
    if device.type == "cpu" and dtype in (torch.bfloat16, torch.float64):
        pytest.skip("the interpreter runs this math through `ops`, and a GPU runs it here")
    for fusion in (True, False) if device.type == "cuda" else (True,):
        kernel = launcher(getattr(language, name), fusion, name == "remquo")
        verdict = wb.check(kernel, catalog.OPERATORS[name], dtype, device=device, skip=("sizes", "layouts"))
        assert verdict.status == "passed", verdict.detail


@triton.jit
def with_constants(x):
    rest, cells = language.remquo(x, 0.1)
    quotients = (
        language.div(x, 0.1) + language.div(3, x, rounding_mode="floor") + language.div(x, 3.0, "trunc")
    )
    return language.copysign(rest + quotients + language.reciprocal(x, precision="fast"), -0.0), cells


@pytest.mark.parametrize("dtype", FLOATS[2:])
def test_constants_keep_the_blocks_precision_and_their_sign(dtype, device):
    x = torch.randn(64, dtype=dtype, device=device)
    rest, cells = ops.remquo(x, 0.1)
    quotients = ops.div(x, 0.1) + ops.div(3, x, "floor") + ops.div(x, 3.0, "trunc")
    wanted = -(rest + quotients + ops.reciprocal(x, "fast")).abs(), cells
    for pair in zip(as_outputs(launcher(with_constants, False, True)(x)), wanted, strict=True):
        assert_same(*pair)


@triton.jit
def of_products(x, y):
    rest, _ = language.remquo(x * y, y)
    return (
        language.nextafter(language.lgamma(x * y), rest)
        + language.log(x * y)
        + language.digamma(x * y)
        + language.digamma(x * x)
        + language.div(x * y, y, "floor")
    )


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", FLOATS[2:])
def test_the_callers_own_product_is_not_fused_into_them(dtype):
    x, y = torch.randn(2, 1 << 16, dtype=dtype, device="cuda") * 2
    assert_same(launcher(of_products, True)(x, y), launcher(of_products, False)(x, y))


def compile_for(target, function, kinds):
    signature = {
        "inputs": kinds,
        "outputs": kinds[:1],
        "count": "i32",
        "FUNCTION": "constexpr",
        "BLOCK": "constexpr",
    }
    source = ASTSource(applying, signature, {"FUNCTION": function, "BLOCK": 256})
    return triton.compile(source, target=target_named(target))


@triton.jit
def everything_real(x, y):
    rest, _ = language.remquo(language.exp10(x), language.log2(y))
    quotient = language.div(language.rad2deg(rest), 3.0, precision="fast") + language.div(x, y, "floor")
    return language.nextafter(
        language.copysign(language.reciprocal(language.div(quotient, y)), -0.0), language.lgamma(y)
    )


@triton.jit
def everything_whole(a, b):
    return language.div(language.lcm(a, b), language.gcd(a, 12), "trunc")


@pytest.mark.parametrize(("target", "code"), [("sm_90", "cubin"), ("gfx942", "hsaco")])
@pytest.mark.parametrize(("function", "kind"), [(everything_real, "*fp32"), (everything_whole, "*i8")])
def test_they_compile(function, kind, target, code):
    assert compile_for(target, function, (kind, kind)).asm[code].startswith(b"\x7fELF")


@triton.jit
def of_scalars(out, single, double: tl.float64, n):
    tl.store(out, language.reciprocal(single))
    tl.store(out + 1, language.div(tl.full((), 1, tl.float64), single))
    tl.store(out + 2, language.div(1, double))
    tl.store(out + 3, language.lcm(n, 4) + language.gcd(tl.program_id(0), -6))
    tl.store(out + 4, language.log2(8.0) + language.reciprocal(1) + language.div(1.0, 4.0))


def test_scalars_and_constants(device):
    out = torch.empty(5, dtype=torch.float64, device=device)
    with running_on(device):
        of_scalars[(1,)](out, 0.1, double=0.1, n=6)
    assert out.tolist() == [10, 1 / torch.tensor(0.1).item(), 10, 18, 4.25]
    source = ASTSource(of_scalars, {"out": "*fp64", "single": "fp32", "double": "fp64", "n": "i32"})
    assert "div.rn.f64" in triton.compile(source, target=target_named("sm_90")).asm["ptx"]


@triton.jit
def of_few(source, out, COUNT: tl.constexpr):
    i = tl.arange(0, COUNT) if COUNT else 0
    x = tl.load(source + i)
    tl.store(out + i, language.lcm(x, 4) + language.gcd(x, 9))


@pytest.mark.parametrize("count", [0, 1, 2])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.int64])
def test_blocks_too_small_to_pack_run_and_compile(count, dtype, device):
    def launch(x):
        of_few[(1,)](x, out := torch.zeros_like(x), count)
        return out

    x = torch.tensor([6, 5], dtype=dtype, device=device)
    with running_on(device):
        assert launch(x).tolist() == [15, 21 if count == 2 else 0]
    assert "fma.rn.f16" in wb.inspect(launch, x).listing("ptx")


@triton.jit
def with_one(source, out):
    i = tl.arange(0, 8)
    one = tl.load(source + tl.arange(0, 1))
    tl.store(out + i[None, :], language.gcd(tl.load(source + i)[None, :], one[:, None]))


@pytest.mark.parametrize("dtype", [torch.int8, torch.int32])
def test_a_broadcast_element_runs_and_compiles(dtype, device):
    def launch(x):
        with_one[(1,)](x, out := torch.zeros_like(x))
        return out

    x = torch.arange(6, 14, dtype=dtype, device=device)
    with running_on(device):
        assert launch(x).tolist() == [6, 1, 2, 3, 2, 1, 6, 1]
    assert "fma.rn.f16" in wb.inspect(launch, x).listing("ptx")


def test_the_interpreter_does_not_turn_off_later_assertions(tmp_path):
    (tmp_path / "first.py").write_text(
        "import torch, triton, triton.language as tl, workbench as wb\n"
        "@triton.jit\ndef store(x):\n    tl.store(x, 1.0)\n"
        "@triton.jit\ndef refuse(x):\n    tl.static_assert(False, 'refused')\n"
        "with wb.interpreting():\n    store[(1,)](torch.ones(1))\n"
        "from workbench.backend.program import *\n"
        "Program(refuse, (Slot('i32'),), 1, 1).compile(target_named('sm_90'))\n"
    )
    assert "refused" in python(tmp_path / "first.py", TRITON_CACHE_DIR=str(tmp_path)).stderr


@triton.jit
def misspelt(x, y):
    return language.div(x, y, precision="Fast")


@pytest.mark.parametrize(
    ("function", "dtype", "message"),
    [
        (misspelt, torch.float32, "precision is"),
        (language.div, torch.int32, "takes floats"),
        (language.gcd, torch.float32, "takes uint8 or signed integers"),
    ],
)
def test_bad_use_is_named(function, dtype, message):
    with pytest.raises(Exception, match=message):
        launcher(function)(*torch.ones(2, 4, dtype=dtype))
