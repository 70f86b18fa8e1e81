"""The sizes at which the interpreter runs a study's cases."""

import pytest
import torch
import triton
import triton.language as tl

import workbench as wb
from workbench.checking.candidate import Candidate
from workbench.checking.checker import Checker
from workbench.checking.operator import as_operator
from workbench.checking.variations.limits import limits
from workbench.provenance.source import source_of


def row_sums(x):
    return x.sum(-1)


def build(device, rows, width):
    return (torch.randn(rows, width, device=device),)


def named(rows, width):
    return wb.Case(build=build, sizes={"rows": rows, "width": width})


def shaped(rows, width):
    return wb.Case("float32", (rows, width))


def shrunk(cases, function=row_sums, pin=()):
    candidate = Candidate(as_operator(row_sums), function, source_of(function), cases)
    found = Checker(torch.device("cpu"), limits=limits(pin=pin)).cases(candidate)
    return [each.shape or tuple(each.sizes.values()) for each in found]


@triton.jit
def first_block(x, y, width):
    row, columns = tl.program_id(0), tl.arange(0, 1024)
    tl.store(y + row, tl.sum(tl.load(x + row * width + columns, columns < width, 0)))


def by_rows(x):
    first_block[(len(x),)](x, y := x.new_empty(len(x)), x.shape[1])
    return y


@pytest.mark.parametrize("case", [named, shaped])
@pytest.mark.parametrize(
    ("real", "wanted"),
    [
        ([(4096, 1024)], [(272, 272)]),
        ([(4096, 512), (4096, 4096), (4096, 50257)], [(144, 512), (16, 4096), (4, 50257)]),
        ([(8192, 1024), (2048, 4096)], [(64, 1024), (16, 4096)]),
        ([(1024, 4100), (2048, 4100)], [(1024, 68), (2048, 36)]),
        ([(4096, 1024), (4096, 1 << 20)], [(64, 1024), (272, 272)]),
        ([(2048, 2048), (4096, 4096)], [(272, 272), (272, 272)]),
    ],
    ids=["alone", "widths", "both", "rows", "too wide", "squares"],
)
def test_the_size_that_tells_cases_apart_stays_where_it_fits(case, real, wanted):
    assert shrunk([case(*each) for each in real]) == wanted


def test_cases_that_a_pinned_size_tells_apart_keep_no_other():
    assert shrunk([named(2048, 96), named(4096, 128)], pin="width") == [(2048, 96), (528, 128)]


@pytest.mark.slow
def test_a_fixed_block_is_wrong_in_the_case_that_is_wider(tmp_path):
    cases = [named(4096, 1024), named(4096, 4096)]
    study = wb.Study("s", row_sums, cases, device="cpu", logs=tmp_path, budget=0)
    assert study.try_out(by_rows)[["checked at", "status"]].values.tolist() == [
        ["rows=64 width=1024", "passed"],
        ["rows=16 width=4096", "wrong"],
    ]


def test_a_size_that_takes_too_many_programs_shrinks():
    assert shrunk([named(512, 1024), named(4096, 1024)], by_rows) == [(512, 144), (272, 272)]
