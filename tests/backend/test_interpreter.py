"""Other people's kernels in the interpreter. Where a GPU is present, it is held to the same values."""

import math

import pytest
import torch
import triton
import triton.language as tl
from triton.language import exp2
from triton.language.extra import libdevice
from triton.language.extra.cuda import libdevice as cuda_libdevice
from triton.language.extra.libdevice import rsqrt

from tests.support import assert_same
from workbench.backend.interpreter import interpreting, running_on
from workbench.calls.call import Call
from workbench.checking.running.run import run

CPU, NAN, INF = torch.device("cpu"), math.nan, math.inf


@triton.jit
def _map(x, y, out, MATH: tl.constexpr, N: tl.constexpr):
    i = tl.arange(0, N)
    tl.store(out + i, MATH(tl.load(x + i), tl.load(y + i)))


def apply(function, x, y=None, dtype=None):
    out = torch.empty_like(x, dtype=dtype)
    with running_on(x.device):
        _map[(1,)](x, x if y is None else y, out, function, len(x))
    return out


@triton.jit
def _unary(x, out, MATH: tl.constexpr):
    tl.store(out + tl.arange(0, 8), MATH(tl.load(x + tl.arange(0, 8))))


UNARY = "rsqrt sqrt exp exp2 expm1 log log2 log10 log1p tanh erf erfc sin cos tan asin acos atan lgamma"
EXACT = "floor ceil trunc abs isnan isinf signbit"


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_libdevice_rounds_once(dtype):
    x = torch.tensor([0.3, -0.7, 2.5, -1.5, 11.1, -0.0, INF, NAN], dtype=dtype)
    references = {name: getattr(torch, name) for name in f"{UNARY} {EXACT}".split()}
    references |= {"rint": torch.round, "nearbyint": torch.round}
    if dtype == torch.float32:
        references |= {"fast_expf": torch.exp, "finitef": torch.isfinite, "rcp_rn": torch.reciprocal}
    for name, reference in references.items():
        with interpreting():
            _unary[(1,)](x, out := torch.empty_like(x), getattr(libdevice, name))
        wanted, rtol = reference(x.double()).to(dtype), 1e-15
        torch.testing.assert_close(out, wanted, rtol=rtol, atol=0, equal_nan=True, msg=name)


@triton.jit
def _however_imported(x, y):
    whole = libdevice.round(x) + libdevice.llrint(x) + libdevice.fmod(y, 3.0) + libdevice.copysign(y, x)
    return whole + libdevice.fma(rsqrt(y), cuda_libdevice.pow(y, 2), libdevice.div_rn(exp2(y), y))


def test_a_function_is_found_however_it_was_imported(device):
    x, y = torch.tensor([2.5, -0.5], device=device), torch.tensor([4.0, 1.0], device=device)
    assert apply(_however_imported, x, y).tolist() == pytest.approx([10 + 8 + 4, -1 + 1 + 2])


@triton.jit
def _same(x, y):
    return x


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_float8_rounds_to_even_and_saturates(dtype):
    every = torch.arange(1 << 16, dtype=torch.int32).to(torch.int16).view(torch.float16).float()
    largest = torch.finfo(dtype).max
    narrow = apply(_same, every, dtype=dtype)
    assert_same(narrow.float(), every.clamp(-largest, largest).to(dtype).float())
    assert_same(apply(_same, narrow, dtype=torch.bfloat16), narrow.bfloat16())


@triton.jit
def _product(a, b, out):
    i = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)
    tl.store(out + i, tl.dot(tl.load(a + i), tl.load(b + i)))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2])
def test_dot_takes_narrow_floats(dtype):
    (a, b), out = torch.randn(2, 32, 32).to(dtype), torch.empty(32, 32)
    with interpreting():
        _product[(1,)](a, b, out)
    torch.testing.assert_close(out, a.float() @ b.float())


@triton.jit
def _scatter(x, out):
    i = tl.arange(0, 8)
    tl.atomic_add(out + i % 2, tl.load(x + i), mask=i < 7)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_16_bit_atomics(dtype):
    with interpreting():
        _scatter[(2,)](torch.arange(8, dtype=dtype) / 2, out := torch.ones(2, dtype=dtype))
    assert out.tolist() == [13, 10]


@triton.jit
def _extremes(x, y, out):
    i = tl.arange(0, 4)
    a, b = tl.load(x + i), tl.load(y + i)
    tl.store(out + i, tl.maximum(a, b))
    tl.store(out + 4 + i, tl.minimum(a, b))
    tl.store(out + 8 + i, tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL))
    tl.store(out + 12 + i, tl.clamp(a, 1.0, 2.0))
    tl.store(out + 16 + i, tl.clamp(a, 1.0, 2.0, propagate_nan=tl.PropagateNan.ALL))
    tl.store(out + 20 + i, tl.where(i < 2, tl.max(a), tl.min(a)))


def test_extremes_skip_nan_unless_told_otherwise(device):
    x, y = torch.tensor([[NAN, 3, -0.0, 5], [1, NAN, 0, 4]], device=device)
    with running_on(device):
        _extremes[(1,)](x, y, out := torch.empty(6, 4, device=device))
    wanted = [
        [1, 3, 0, 5],
        [1, 3, -0.0, 4],
        [NAN, NAN, 0, 5],
        [1, 2, 1, 2],
        [NAN, 2, 1, 2],
        [5, 5, -0.0, -0.0],
    ]
    assert_same(out, torch.tensor(wanted, device=device))


@triton.jit
def _larger(a, b):
    return a if a > b else b


@triton.jit
def _reductions(x, y):
    return tl.sum(x) + tl.cumsum(x) + tl.reduce(x, 0, _larger) + tl.argmax(x, 0, tie_break_left=False)


def test_bfloat16_reductions_add_values_and_not_bits():
    assert apply(_reductions, torch.tensor([1, -2, 4, 0.5]).bfloat16()).tolist() == [10.5, 8.5, 12.5, 13]


@triton.jit
def _pythonic(out, steps, flag):
    i = tl.arange(0, 4)
    total = tl.zeros((4,), tl.int64)
    for step in range(steps):
        total += step.to(tl.int64)
    if flag:
        tl.store(out + i, total + max(i, 2), mask=i > 0 and i < 3)


def test_pythons_own_words_mean_what_they_do_on_a_gpu():
    with interpreting():
        _pythonic[lambda meta: [meta["steps"] // 4]](out := torch.zeros(4), 4, True)
    assert out.tolist() == [0, 8, 8, 0]


@triton.jit
def _bessel(x, y):
    return libdevice.j0(x)


@triton.jit
def _assembly(x, y):
    return tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [x], tl.float32, True, 1)


@triton.jit
def _no_return(x, y):
    libdevice.exp(x)


@pytest.mark.parametrize(
    ("function", "status", "words"),
    [
        (_bessel, "not run", "the interpreter has no libdevice function __nv_j0f"),
        (_assembly, "not run", "the interpreter has no inline_asm_elementwise"),
        (_no_return, "failed", "None"),
    ],
)
def test_only_what_really_is_missing_is_not_run(function, status, words):
    fault = run(lambda x: apply(function, x), Call(torch.ones(4)), CPU).fault
    assert fault.status == status and words in fault.reason


@pytest.mark.parametrize("file", ["<string>", "other.py"])
def test_a_kernel_without_source_gets_a_plain_message(file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.py").write_text("x = 1\n")
    code = compile("@triton.jit\ndef kernel(x):\n    pass", file, "exec")
    fault = run(lambda: exec(code, {"triton": triton}), Call(), CPU).fault
    status, reason = fault.status, fault.reason
    assert status == "failed" and reason.startswith("Triton cannot read the kernel's source")


FIVE = tl.constexpr(5)


@triton.jit
def _with_constants_first(x, y):
    return tl.where(FIVE + x < y, FIVE - x, (FIVE * x) ^ (FIVE % y)) + tl.where(FIVE == y, 100, 0)


def test_a_constexpr_on_the_left_of_a_tensor_gives_a_tensor(device):
    x, y = torch.tensor([[1, 7, -9, 2], [9, 3, 5, 7]], device=device)
    assert apply(_with_constants_first, x, y).tolist() == [4, 35 ^ 2, 114, 10 ^ 5]
