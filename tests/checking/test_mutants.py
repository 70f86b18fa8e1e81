"""The mutator of benchmarks/mutants. No test here runs a check."""

import ast
import inspect

import pytest
import torch

import workbench as wb
from benchmarks.mutants.__main__ import print_totals, sampled
from benchmarks.mutants.changes import KINDS
from benchmarks.mutants.equivalent import EQUIVALENT
from benchmarks.mutants.kernels import KERNELS
from benchmarks.mutants.mutating import loaded, mutants_in, mutants_of


@pytest.fixture(scope="module")
def mutants():
    return {mutant.id: mutant for kernel in KERNELS.values() for mutant in mutants_of(kernel.twin)}


def module_with(statement):
    return f"def toy_kernel(x_stride_row, x_stride_col, y_stride_row):\n    {statement}\n    done()\n"


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("tl.store(p, x, live)", ["tl.store(p, x)"]),
        (
            "tl.load(p, mask=m, other=0.0)",
            ["tl.load(p)", "tl.load(p, mask=m, other=1.0)", "tl.load(p, mask=m, other=float('-inf'))"],
        ),
        ("tl.load(p, m, 0)", ["tl.load(p)", "tl.load(p, m, 1)"]),
        ("tl.where(m, x, float('-inf'))", ["x", "tl.where(m, x, 0.0)", "tl.where(m, x, 1.0)"]),
        ("tl.full([], 1, tl.int32)", ["tl.full([], 0, tl.int32)"]),
        ("a & b & c", ["a & b", "b & c", "a & c"]),
        ("i < n", ["i <= n"]),
        ("i >= 0", ["i > 0"]),
        ("range(a, b, 4)", ["range(a + 1, b, 4)", "range(a, b - 1, 4)", "range(a, b + 1, 4)"]),
        ("i + 1", ["i"]),
        ("2 * tl.cdiv(a + b, c)", ["2 * ((a + b) // c)"]),
        ("tl.minimum(a - b, c) * 2", ["(a - b) * 2", "c * 2"]),
        ("i * x_stride_row", ["i * 1", "i * y_stride_row"]),
        ("i * x_stride_col", ["i * 1", "i * x_stride_row"]),
        ("(a + b).to(tl.float32) * c", ["(a + b) * c", "(a + b).to(tl.float16) * c"]),
        ("i.to(tl.int64)", ["i.to(tl.int32)"]),
        ("é = i < n  # é", ["é = i <= n  # é"]),
    ],
)
def test_the_mutants_of_one_statement(statement, expected):
    assert [mutant.after for mutant in mutants_in(module_with(statement), "toy")] == expected


def test_a_change_to_an_expression_of_several_lines_moves_no_later_line():
    (mutant,) = mutants_in(module_with("tl.store(\n        p, x, mask=m\n    )"), "toy")
    first, last = ast.parse(mutant.source).body[0].body
    assert (ast.unparse(first), last.lineno) == ("tl.store(p, x)", 5)
    assert (mutant.id, mutant.line, mutant.first_line, mutant.length) == ("toy/drop_mask/1", 2, 1, 5)


def test_each_mutant_changes_only_the_line_that_it_names(mutants):
    for mutant in mutants.values():
        original = inspect.getsource(inspect.getmodule(KERNELS[mutant.kernel].twin))
        pairs = zip(original.splitlines(), mutant.source.splitlines(), strict=True)
        assert [line for line, (old, new) in enumerate(pairs, 1) if old != new] == [mutant.line]
        assert mutant.first_line < mutant.line < mutant.first_line + mutant.length


def test_the_mutants_are_distinct_and_use_every_change(mutants):
    assert len({mutant.source for mutant in mutants.values()}) == len(mutants)
    assert {name.split("/")[1] for name in mutants} == set(KINDS)


def test_each_equivalent_label_names_a_mutant(mutants):
    assert set(EQUIVALENT) <= set(mutants)


def test_a_seed_repeats_its_sample(mutants):
    everything = list(mutants.values())
    assert sampled(everything, 20, 1) == sampled(everything, 20, 1) != sampled(everything, 20, 2)


def test_the_rate_leaves_out_equivalent_mutants_and_counts_a_crash_as_a_miss(mutants, capsys):
    statuses = {
        mutants["softmax/drop_mask/1"]: "wrong",
        mutants["softmax/drop_mask/2"]: "crashed",
        mutants["softmax/stop_late/1"]: "passed",
    }
    print_totals(list(statuses), statuses)
    assert "all 1 of 2 found (50.0%) " in " ".join(capsys.readouterr().out.split())


def test_a_loaded_mutant_runs_its_change(mutants):
    x = torch.ones(1, 3)
    with loaded(mutants["cumsum/fill_one/1"]) as cumsum, wb.interpreting():
        assert cumsum(x).tolist() == [[2, 3, 4]]
        assert KERNELS["cumsum"].twin(x).tolist() == [[1, 2, 3]]
