import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from workbench.catalog import OPERATORS
from workbench.checking.small_cases import reduced
from workbench.study import arguments


@pytest.mark.parametrize(
    ("layout", "shape", "wanted"),
    [
        ("transposed", (4, 6), [((6, 4), (1, 6), 0)] * 2),
        ("permuted", (2, 3, 4), [((4, 2, 3), (1, 12, 4), 0)] * 2),
        ("mixed", (4, 6), [((4, 6), (6, 1), 0), ((4, 6), (1, 4), 0)]),
        ("outer", (4, 6), [((4, 1), (1, 1), 0), ((1, 6), (6, 1), 0)]),
        ("row", (4, 6), [((4, 6), (6, 1), 0), ((6,), (1,), 0)]),
        ("padded", (4, 6), [((4, 6), (37, 1), 0)] * 2),
        ("offset", (5,), [((5,), (1,), 1), ((5,), (1,), 2)]),
    ],
)
def test_layouts(layout, shape, wanted):
    inputs = wb.Case("float16", shape, layout).arguments(2, "cpu")
    assert [(each.shape, each.stride(), each.storage_offset()) for each in inputs] == wanted


def test_values_follow_the_seed_and_their_ranges(device):
    case = wb.Case("int64", 5000, values=f"full/uniform:{2**63 - 2}:{2**63}")
    (a, b), (again, _), (other, _) = (case.arguments(2, device, seed) for seed in (1, 1, 2))
    assert torch.equal(a, again)
    assert not torch.equal(a, other)
    assert a.min() < -(2**62) < 2**62 < a.max()
    assert b.unique().tolist() == [2**63 - 2, 2**63 - 1]
    [x] = wb.Case("bfloat16", 5000, values="uniform:1:2").arguments(1, device)
    assert (x.min(), x.max()) == (1, 2 - 2**-7)


def test_a_function_can_build_the_arguments():
    case = wb.Case(name="mine", build=lambda device: (torch.rand(3, device=device), 2.0))
    state = torch.get_rng_state()
    assert torch.equal(case.arguments(0, "cpu")[0], case.arguments(0, "cpu")[0])
    assert torch.equal(torch.get_rng_state(), state)


@given(st.lists(st.integers(1, 2**26), min_size=1, max_size=2))
def test_reduced_cases_are_small_and_keep_their_alignment(shape):
    case = wb.Case("int8", shape)
    small = reduced(case)
    assert torch.Size(small.shape).numel() <= 2**14
    assert [size % 16 for size in small.shape] == [size % 16 for size in shape]
    assert small.name == case.name


TABLE = 'op,case,dtype,shape,out\nlcm,"größe, klein",int8,4x6,yes\n'


@pytest.mark.parametrize(
    "content",
    [
        TABLE.encode(),
        TABLE.encode("utf-8-sig").replace(b"\n", b"\r\n"),
        TABLE.encode("utf-16"),
        TABLE.encode("cp1252"),
        'case,op,dtype,shape,out\n,,,elements,\n"größe, klein",lcm,int8,"(4, 6)",yes\nTotal,,,24,\n'.encode(),
        "My cases\n\n Op ; Case;DTYPE;shape;out;notes\n;;;;;\nlcm;größe, klein; int8 ;4X6;TRUE;x\n".encode(),
    ],
)
def test_tables_as_spreadsheets_save_them(content, tmp_path):
    (tmp_path / "t.csv").write_bytes(content)
    wanted = wb.Case("int8", (4, 6), out=True, name="größe, klein", operator="lcm", group="t")
    assert wb.read_cases(tmp_path / "t.csv") == [wanted]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("op,dtype\nlcm,int8", "no header row with the columns op, dtype, shape"),
        ("op,dtype,shape,layuot\nlcm,int8,4,row", "unknown column 'layuot'; did you mean 'layout'"),
        ("op,dtype,shape\nlcm,int7,4", "line 2: unknown dtype 'int7'"),
        ("op,dtype,shape\n\nlcm,int8,1.6E+07", "line 3: a shape is positive whole numbers"),
        ("op,dtype,shape\nlcm,int8,4,096", "line 2: more cells than the header"),
        ("op,dtype,shape\nlcm,,4", "line 2: dtype is empty"),
        ("op,dtype,shape\nsum,,4", "line 2: dtype is empty"),
        ("op,dtype,shape\nlcm,bool,", "line 2: shape is empty"),
        ("op,dtype,shape,layout\nlcm,int8,(64, 64)", "line 2: a shape is .* in quotes"),
        ("op,dtype,shape,layout\nlcm,int8,4,row", "'row' needs 2 dimensions"),
        ("op,dtype,shape,values\nlcm,int8,4,uniform:0:300", "HIGH <= 128"),
        ("op,dtype,shape,values\nlcm,int8,4,normal", "need a float dtype"),
        ("op,dtype,shape,out\nlcm,int8,4,maybe", "out must be yes or no"),
        ("op,dtype,shape\nlcm,int8,4\nlcm,int8,4", "line 3: lcm already has a case named"),
    ],
)
def test_a_bad_table_names_the_line_and_the_cause(text, message, tmp_path):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        wb.read_cases(tmp_path / "t.csv")


def test_a_table_may_abbreviate_dtypes(tmp_path):
    short = {"fp16": "float16", "BF16": "bfloat16", "f32": "float32", "double": "float64", "u8": "uint8"}
    (tmp_path / "c.csv").write_text("op,dtype,shape\n" + "".join(f"exp,{each},4\n" for each in short))
    assert [each.name.split()[0] for each in wb.read_cases(tmp_path / "c.csv")] == [*short.values()]


def test_only_a_misspelt_operator_is_warned_of(recwarn):
    every = [wb.Case("float32", 4, operator=name) for name in (*OPERATORS, "expm1", "my_norm", "Exp")]
    for name in OPERATORS.keys() - {"exp"}:
        arguments.cases({name: wb.Operator(name, torch.exp)}, every)
    assert not recwarn
    with pytest.warns(UserWarning, match="leaves out 1 case for 'epx'; did you mean 'exp'"):
        arguments.cases({"exp": OPERATORS["exp"]}, [*every[-3:], wb.Case("float32", 4, operator="epx")])
    assert [x for x in OPERATORS if arguments._misspelt(x, [x + "s"])] == []
