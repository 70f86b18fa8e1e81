"""The calls that are derived from an example, and what a verdict says of them."""

from contextlib import suppress

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

import workbench as wb
from workbench.calls.inference import inferred
from workbench.calls.inference.probing import Prober
from workbench.checking.variations import edits, plan, variation


def space_of(reference, call, **options):
    return inferred(call, Prober(reference, call), **options)


def row_sums(x):
    return x.sum(1)


def without_the_tail(x):
    return x[:, : x.shape[1] // 16 * 16].sum(1)


def build(device, rows, width):
    return torch.randn(rows, width, device=device)


EXAMPLE = wb.Case(build=build, sizes={"rows": 8, "width": 256})


def test_a_failure_says_what_differs_and_carries_the_smallest_call():
    verdict = wb.check(without_the_tail, row_sums, example=EXAMPLE, device="cpu")
    assert verdict.detail.startswith("It passes where width is 256, and is wrong where it is 150: ")
    assert "pin='width'" in verdict.detail and verdict.call.args[0].shape == (1, 1)


def test_separate_stretches_of_one_buffer_are_varied_and_interleaved_views_are_not():
    def verdict(*example):
        return wb.check(lambda a, b: without_the_tail(a * b), lambda a, b: row_sums(a * b), example=example)

    assert "is wrong where it is 150" in verdict(*torch.randn(2, 8, 256)).detail
    interleaved = verdict(*torch.randn(8, 512).chunk(2, 1))
    assert interleaved and not {"sizes", "layouts"} & set(interleaved.variations)


@pytest.mark.parametrize(
    "way_out",
    [{"pin": "width"}, {"pin": 256}, {"skip": "sizes"}, {"skip": ("sizes", "layouts")}, {"budget": 0}],
)
def test_a_size_can_be_kept(way_out):
    assert wb.check(without_the_tail, row_sums, example=EXAMPLE, device="cpu", **way_out)


def test_a_refusal_is_listed_and_a_slip_fails():
    def strict(x):
        assert x.is_contiguous(), "it takes dense rows"
        return x.sum(1)

    verdict = wb.check(strict, row_sums, example=(torch.randn(8, 64),))
    assert verdict and any("transposed" in each for each in verdict.refused)
    assert verdict.variations.keys() >= {"sizes", "values", "state"}
    verdict = wb.check(lambda x: x.sum(1) + 0 // (len(x) - 1), row_sums, example=(torch.randn(8, 64),))
    assert verdict.status == "failed" and "ZeroDivisionError" in verdict.detail


def test_the_budget_bounds_the_calls_and_the_seed_fixes_them():
    def seen(budget):
        calls = []

        def noting(x):
            calls.append((x.shape, x.stride(), x.nan_to_num(0, 0, 0).sum().item()))
            return x.sum(1)

        assert (
            sum(wb.check(noting, row_sums, example=EXAMPLE, device="cpu", budget=budget).variations.values())
            == budget
        )
        return calls

    assert seen(12) == seen(12) and len(seen(20)) == len(seen(12)) + 8


def attention(q, k, v):
    return (q @ k.mT).softmax(-1) @ v


@pytest.mark.parametrize(
    ("reference", "example", "shapes"),
    [
        (torch.matmul, [(32, 32), (32, 32)], [[(5, 32), (32, 32)], [(32, 5), (5, 32)], [(32, 32), (32, 5)]]),
        (lambda x, w: x * w, [(16, 16), (16,)], [[(5, 16), (16,)], [(16, 5), (5,)]]),
        (attention, [(2, 9, 4)] * 3, [[(5, 9, 4)] * 3, [(2, 5, 4)] * 3, [(2, 9, 5)] * 3]),
    ],
)
def test_sizes_that_must_agree_change_together(reference, example, shapes):
    call = wb.Call(*map(torch.randn, example))
    space = space_of(reference, call)
    found = [[tuple(x.shape) for x in space.at({name: 5}).call.args] for name in space.free]
    assert sorted(found) == sorted(shapes)


@given(st.integers(1, 40), st.integers(1, 300))
def test_indices_follow_their_range(rows, classes):
    call = wb.Call(torch.randn(12, 100), torch.randint(50, 100, (12,)))
    space = space_of(functional.cross_entropy, call)
    changes = {name: {12: rows, 100: classes}[n] for name, n in space.free.items()}
    logits, target = space.at(changes).call.args
    assert (logits.shape, target.shape) == ((rows, classes), (rows,))
    assert target.min() >= 0 and target.max() < classes


@given(st.lists(st.integers(2, 5), min_size=1, max_size=3))
def test_a_layout_keeps_the_values(shape):
    x = torch.randn(shape)
    space = space_of(torch.sum, wb.Call(x))
    for [edit] in plan.of_layouts(space, written=()):
        with suppress(edits.NotApplicable):
            [y] = edits.applied(edit, space).copy().args
            assert (y.stride(), y.storage_offset()) != (x.stride(), 0)
            assert torch.equal(y, x[:1].expand(shape) if edit.name == "broadcast" else x)


def test_an_ignored_class_is_tried_only_where_the_reference_takes_it():
    def naive(logits, target):
        return -logits.log_softmax(1).gather(1, target.clamp(0)[:, None]).mean()

    example = (torch.randn(12, 50), torch.randint(50, (12,)))
    assert "-100 in target" in wb.check(naive, functional.cross_entropy, example=example).detail
    assert wb.check(naive, lambda x, i: -x.log_softmax(1).gather(1, i[:, None]).mean(), example=example)


def test_no_tensor_outgrows_the_limit():
    largest = []

    def noting(q, k, v):
        largest.append(len(q) * q.shape[1] * k.shape[1])
        return attention(q, k, v)

    assert wb.check(
        noting, attention, example=[torch.randn(2, 32, 16) for _ in range(3)], skip=("values", "layouts")
    )
    assert 1 << 16 < max(largest) <= 1 << 22


def with_bias(x, bias, flip=False):
    return (x.flip(1) if flip else x).cumsum(1) + bias


def one_pass(x):
    return (x * x).mean(1) - x.mean(1) ** 2


@pytest.mark.parametrize(
    ("function", "reference", "example", "words"),
    [
        (
            lambda x: x[:1].sum(1).expand(len(x)).clone(),
            row_sums,
            [torch.randn(1, 40)],
            "x_rows is 1",
        ),
        (
            lambda x, bias: with_bias(x, 2 * bias),
            with_bias,
            [torch.randn(4, 9), torch.zeros(9)],
            "the zeros of bias",
        ),
        (lambda x, bias, _: with_bias(x, bias), with_bias, [torch.randn(4, 9), 1.0, False], "flip True"),
        (one_pass, lambda x: x.var(1, correction=0), [torch.randn(4, 64)], "moved far from zero"),
        (
            lambda x: x.exp().log().sum(1),
            row_sums,
            [torch.randn(4, 64).log_softmax(1)],
            "sharper distributions",
        ),
    ],
)
def test_what_an_example_leaves_constant_is_varied(function, reference, example, words):
    verdict = wb.check(function, reference, example=example, pin=64)
    assert verdict.status == "wrong" and words in verdict.detail, verdict.detail


def test_a_zeroed_buffer_stays_zeroed():
    example = (torch.randn(4, 9), torch.zeros(4))
    assert wb.check(lambda x, out: out.add_(x.sum(1)), lambda x, out: out.copy_(x.sum(1)), example=example)


def test_a_number_among_the_arguments_is_tried_as_an_index():
    def reference(table, indices, padding):
        return table[indices] * (indices != padding)[:, None]

    example = (torch.randn(50, 4), torch.randint(8, 50, (12,)), 7)
    verdict = wb.check(lambda table, indices, _: table[indices], reference, example=example, skip="sizes")
    assert verdict.status == "wrong" and "7 in indices" in verdict.detail


def test_a_check_leaves_the_random_numbers_and_survives_a_generator_that_is_gone(monkeypatch):
    example, before = (torch.ones(2, 3),), torch.get_rng_state()
    assert wb.check(row_sums, row_sums, example=example, budget=0) and torch.equal(
        torch.get_rng_state(), before
    )

    def refuse(_):
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    def crashing(x):
        monkeypatch.setattr(torch, "set_rng_state", refuse)
        refuse(x)

    assert wb.check(crashing, row_sums, example=example).status == "failed"


def test_equal_named_sizes_each_find_their_own_axis():
    def cube(chosen):
        return wb.Call(torch.randn(chosen["depth"], chosen["height"], chosen["width"]))

    equal = {"depth": 8, "height": 8, "width": 8}
    assert space_of(torch.sum, cube(equal), named=equal, build=cube).depths == {
        "depth": 2,
        "height": 1,
        "width": 0,
    }


@pytest.mark.parametrize(
    ("made", "from_one_half"),
    [
        (torch.triu, torch.triu),
        (torch.tril, torch.tril),
        (lambda x: x + x.T, lambda x: x.tril() + x.tril(-1).T),
    ],
)
def test_a_triangular_or_symmetric_matrix_stays_so(made, from_one_half):
    def check(make):
        case = wb.Case(build=lambda device, n: make(torch.randn(n, n, device=device)), sizes={"n": 12})
        return wb.check(lambda x: from_one_half(x).sum(1), row_sums, example=case, device="cpu", budget=20)

    assert check(made) and not check(torch.clone)


def test_a_case_can_keep_its_sizes_in_the_interpreter():
    for shrinks, shown in ((True, "272 elements"), (False, "4096 elements")):
        case = wb.Case(build=build, sizes={"rows": 4096, "width": 256}, shrinks=shrinks)
        assert shown in wb.check(row_sums, row_sums, example=case, device="cpu", budget=0).detail


def test_no_size_that_is_tried_passes_the_limit_on_elements(monkeypatch):
    monkeypatch.setattr(variation, "_MOST_ELEMENTS", 3000)
    seen = []

    def noting(x):
        seen.append(x.numel())
        return x.sum(1)

    case = wb.Case(build=build, sizes={"rows": 2, "width": 130})
    assert wb.check(noting, row_sums, example=case, device="cpu", skip=("values", "layouts"))
    assert 260 < max(seen) <= 3000


def test_a_size_that_the_reference_takes_only_at_256_is_not_varied():
    def weighted(x):
        return x @ torch.ones(256)

    assert wb.check(weighted, weighted, example=EXAMPLE, device="cpu", budget=24, skip=("values", "layouts"))
