"""Checks under a signature: what they cover, where they stop, and how a failure is read back."""

import shutil
import time
from itertools import pairwise
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl
from click.testing import CliRunner

import workbench as wb
from workbench.calls.inference import inferred, probing
from workbench.calls.space import Invalid, Space
from workbench.checking.reference.sensitivity import accumulator_step
from workbench.checking.running import outcome
from workbench.checking.variations import edits, fairness, released
from workbench.checking.variations.edits import Edit
from workbench.checking.variations.far_sizes import far
from workbench.checking.variations.variation import Origin
from workbench.cli import main

DATA = Path(__file__).parents[1] / "data"


def sums(x):
    return x.sum(-1)


def means(x, cu_seqlens):
    return torch.stack([x[a:b].sum(0) / max(1, b - a) for a, b in pairwise(cu_seqlens.tolist())])


def means_of_nothing(x, cu_seqlens):
    return torch.stack([x[a:b].mean(0) for a, b in pairwise(cu_seqlens.tolist())])


def packed(device="cpu"):
    return torch.randn(12, 8, device=device), torch.tensor([0, 5, 7, 12], device=device)


def at_least(least):
    return wb.Signature({"x": "tokens dim", "cu_seqlens": wb.Offsets("seqs+1", "tokens", least)})


def test_an_empty_sequence_is_tried_unless_the_signature_excludes_it():
    wrong = wb.check(means_of_nothing, means, example=packed(), signature=at_least(0), budget=10)
    assert (wrong.status, 0 in wrong.call.args[1].diff()) == ("wrong", True)
    assert "least=1" in wrong.detail
    assert wb.check(means_of_nothing, means, example=packed(), signature=at_least(1), budget=10)


def test_a_size_that_the_reference_loops_over_does_not_go_as_far():
    call = wb.Call(*packed()).changed(names=("x", "cu_seqlens"))
    origin = Origin(Space.of(at_least(0), call), means)
    farthest = {name: next(far(name, origin, {}, "cpu")).sizes[name] for name in ("seqs", "dim")}
    assert farthest == {"seqs": 1031, "dim": 8209}


def test_coverage_has_the_sizes_that_the_candidate_was_given():
    seen = set()

    def noting(x):
        seen.add(x.shape[1])
        return sums(x)

    signature = wb.Signature({"x": "rows width"}, sizes={"width": [8, 24, 40]})
    verdict = wb.check(noting, sums, example=(torch.randn(4, 8),), signature=signature, budget=20)
    assert verdict.coverage.sizes["width"] == sorted(seen) == [8, 24, 40]


def test_a_group_of_seven_heads_is_tried_early():
    def shared(q, k):
        return q * k.repeat_interleave(q.shape[1] // k.shape[1], 1)

    signature = wb.Signature({"q": "tokens kv_heads*group dim", "k": "tokens kv_heads dim"})
    example = (torch.randn(5, 8, 16), torch.randn(5, 2, 16))
    verdict = wb.check(
        shared, shared, example=example, signature=signature, budget=16, skip=["layouts", "values"]
    )
    assert {1, 3, 7} <= set(verdict.coverage.sizes["group"])


def test_a_pass_first_names_what_never_varied():
    def scaled(x, codes):
        return x * (codes % 3)

    signature = wb.Signature({"x": "rows 3", "codes": wb.Fixed("3")})
    example = (torch.randn(4, 3), torch.tensor([40, 2, 17]))
    verdict = wb.check(scaled, scaled, example=example, signature=signature, budget=8)
    assert verdict.coverage.unvaried == ["codes"]
    assert verdict.detail.partition(". ")[0].endswith("but codes never varied")


@triton.jit
def _sums(x, out, width, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    total = tl.sum(tl.load(x + row * width + columns, columns < width, 0))
    if width < 0:
        total = -total
    tl.store(out + row, total, row >= 0)


def test_coverage_has_the_branches_and_masks_that_went_one_way():
    def launch(x):
        out = x.new_empty(len(x))
        _sums[(len(x),)](x.contiguous(), out, x.shape[1], triton.next_power_of_2(x.shape[1]))
        return out

    coverage = wb.check(launch, sums, example=(torch.randn(2, 16),), budget=4).coverage
    lines = ["", *Path(__file__).read_text().splitlines()]
    assert {lines[x.number].strip(): way for x, way in coverage.branches.items()} == {"if width < 0:": False}
    assert [lines[x.number].strip() for x in coverage.masks] == ["tl.store(out + row, total, row >= 0)"]


def test_a_hard_coded_view_does_not_pass_for_other_sizes():
    verdict = wb.check(lambda x: x.reshape(8, 64).sum(-1), sums, example=(torch.randn(8, 64),), budget=12)
    assert verdict.coverage.sizes == {"x_rows": [8], "x_columns": [64]}
    assert "the size x_rows and the size x_columns never varied" in verdict.detail.partition(". ")[0]
    assert verdict.coverage.refused.total() == len(verdict.refused) > 0


def test_after_a_refusal_the_nearest_accepted_size_is_tried():
    def whole_blocks(a, b):
        assert a.shape[1] % 8 == 0, "rows must be aligned"
        k = a.shape[1] // 32 * 32
        return a[:, :k] @ b[:k]

    verdict = wb.check(whole_blocks, torch.matmul, example=(torch.randn(6, 64), torch.randn(64, 10)))
    k = verdict.call.args[0].shape[1]
    assert (verdict.status, k % 8, k % 32 > 0) == ("wrong", 0, True)


def test_seconds_end_the_search_with_the_verdict_so_far():
    def slow(x):
        time.sleep(0.1)
        return sums(x)

    verdict = wb.check(slow, sums, example=(torch.randn(4, 8),), seconds=0.25)
    assert (verdict.status, verdict.coverage.out_of_time) == ("passed", True)
    assert sum(verdict.variations.values()) <= 3
    assert "its time ran out" in verdict.detail.partition(". ")[0]


@triton.jit
def _waits(x, out, flag):
    if tl.program_id(0) == 0:
        while tl.atomic_add(flag, 0) == 0:
            pass
        tl.store(out, tl.sum(tl.load(x + tl.arange(0, 4))))
    else:
        tl.atomic_xchg(flag, 1)


def test_a_kernel_that_spins_on_a_later_program_is_not_run():
    def launch(x):
        out = x.new_empty(())
        _waits[(2,)](x, out, x.new_zeros(1, dtype=torch.int32))
        return out

    verdict = wb.check(launch, sums, example=(torch.randn(4),))
    assert (verdict.status, "wait for another program" in verdict.detail) == ("not run", True), verdict.detail


def ignores_strides(x):
    return x.as_strided(x.shape, (x.shape[1], 1)) if x.stride(0) == 1 else x


def clamps(x):
    return x.clamp(-60, 60)


def test_two_distinct_faults_are_both_listed():
    verdict = wb.check(lambda x: sums(clamps(ignores_strides(x))), sums, example=(torch.randn(6, 8),))
    assert {each.recipe["edits"][0][0] for each in verdict.faults} == {"transposed", "times 100"}
    assert all(each.detail in verdict.detail for each in verdict.faults)


@pytest.mark.parametrize("wrong_at", [38, 34], ids=["sizes first", "lengths first"])
def test_faults_of_lengths_and_of_sizes_do_not_hide_each_other(wrong_at):
    def launch(x, cu_seqlens):
        return means_of_nothing(x, cu_seqlens) + (x.shape[1] == wrong_at)

    verdict = wb.check(
        launch, means, example=packed(), signature=at_least(0), skip=["layouts", "values"], budget=30
    )
    empty = [0 in each.call.args[1].diff() for each in verdict.faults if "a NaN on one side" in each.detail]
    assert (len(verdict.faults), empty) == (2, [True])
    assert f"It passes where dim is 8, and is wrong where it is {wrong_at}" in verdict.detail


def test_skip_names_one_variation():
    def check(skip):
        def launch(x):
            return sums(ignores_strides(x))

        return wb.check(launch, sums, example=(torch.randn(6, 8),), skip=skip, budget=16)

    assert check("stepped").recipe["edits"] == [["transposed", ["x"], None]]
    assert check("transposed").variations["layouts"] > 0


def test_a_small_case_with_seven_sizes_is_not_shrunk():
    sizes, built = {"a": 2, "b": 3, "c": 4, "d": 16, "e": 33, "f": 64, "g": 128}, []

    def build(device, a, b, c, d, e, f, g):
        return torch.randn(a, b, c, d), torch.randn(e, f), torch.randn(d, g)

    def reference(x, y, z):
        return x @ z + y.sum()

    def noting(x, y, z):
        built.append((x.shape, y.shape, z.shape))
        return reference(x, y, z)

    verdict = wb.check(noting, reference, example=wb.Case(build=build, sizes=sizes), budget=0)
    assert (verdict.status, set(built)) == ("passed", {((2, 3, 4, 16), (33, 64), (16, 128))})


@pytest.mark.parametrize(("least", "status"), [(0, "wrong"), (1, "passed")])
def test_a_study_takes_a_signature(least, status, tmp_path):
    options = {"signature": at_least(least), "budget": 10, "logs": tmp_path, "device": "cpu"}
    study = wb.Study("means", means, [wb.Case(name="packed", build=packed)], **options)
    assert list(study.iterate("first", means_of_nothing, note="It divides by the length.")["status"]) == [
        status
    ]
    if status == "wrong":
        assert 0 in study.failing_call("first").args[1].diff()


@pytest.mark.parametrize(
    ("name", "status", "said"),
    [("any_length", 1, "least=1"), ("never_empty", 0, "passed"), ("means", 2, "wb.Signature")],
)
def test_the_command_takes_a_signature(name, status, said, tmp_path, monkeypatch):
    source = f"from {__name__} import at_least, means, means_of_nothing, packed\n"
    (tmp_path / "k.py").write_text(source + "any_length, never_empty = at_least(0), at_least(1)\n")
    monkeypatch.chdir(tmp_path)
    words = "check k.py:means_of_nothing --against k.py:means --example k.py:packed --device cpu --budget 10"
    done = CliRunner().invoke(main, [*words.split(), "--signature", f"k.py:{name}"])
    assert (done.exit_code, said in done.output) == (status, True), done.output


@pytest.mark.parametrize(
    ("module", "name"),
    [(edits, "_swapped"), (fairness, "judge"), (probing, "_leniencies"), (outcome, "variables")],
)
def test_an_error_of_the_checker_is_not_taken_for_an_invalid_call(module, name, monkeypatch):
    def broken(*_):
        raise ZeroDivisionError

    def breaking(x):
        """The example is built before the first call, so only the variations meet the error."""
        if module is not outcome or x.shape != (6, 8):
            monkeypatch.setattr(module, name, broken)
        return sums(x)

    with pytest.raises(ZeroDivisionError):
        wb.check(breaking, sums, example=(torch.randn(6, 8),), budget=12)


def lookup(x, ids, negate):
    return -x[ids] if negate else x[ids]


@pytest.fixture
def origin():
    call = wb.Call(torch.randn(9, 5), torch.tensor([3, 8, 0, 3]), False).changed(names=("x", "ids", "negate"))
    return Origin(inferred(call, probing.Prober(lookup, call)), lookup)


@pytest.mark.parametrize(
    ("text", "edit"),
    [
        ("every tensor stepped", Edit("stepped", ("x", "ids"))),
        ("every tensor broadcast", Edit("broadcast", ("x",))),
        ("input 0 transposed", Edit("transposed", ("x",))),
        ("x times 100", Edit("times 100", ("x",))),
        ("every tensor times 1e-8", Edit("times 1e-8", ("x",))),
        ("x all negative", Edit("negative", ("x",))),
        ("x moved far from zero", Edit("moved far", ("x",))),
        ("x zero in part", Edit("zeros", ("x",))),
        ("a run of -inf in x", Edit("-inf", ("x",))),
        ("hard values in x", Edit("hard", ("x",))),
        ("input 2 True", Edit("flag", ("negate",), True)),
        ("repeats in ids", Edit("repeats", ("ids",))),
        ("both ends of the range in input 1", Edit("ends", ("ids",))),
        ("2 in ids", Edit("id", ("ids",), 2)),
    ],
)
def test_the_released_wordings_are_read(text, edit, origin):
    variation = released.variation_of({"dimension 1 of input 0": 38}, text, origin)
    assert variation.edits == (edit,)
    assert origin.made(variation).call.args[0].shape == (9, 38)


@pytest.mark.parametrize(("sizes", "text"), [({}, "x upside down"), ({"dimension 2 of x": 3}, "")])
def test_other_words_do_not_rebuild_the_example_instead(sizes, text, origin):
    with pytest.raises(Invalid):
        released.variation_of(sizes, text, origin)


def rows(device):
    return (torch.randn(6, 8, device=device),)


@pytest.mark.parametrize(
    ("iteration", "function", "shape"),
    [
        ("strides", ignores_strides, (2, 2)),
        ("clamps", clamps, (1, 1)),
        ("block", lambda x: x[:, :8], (1, 10)),
    ],
)
def test_a_failing_call_is_rebuilt_from_released_logs(iteration, function, shape, tmp_path):
    """Release 0.1 wrote data/logs_with_variations. It is never regenerated, as users' logs are not."""
    root = shutil.copytree(DATA / "logs_with_variations", tmp_path / "logs")
    study = wb.Study("sums", sums, [wb.Case(name="rows", build=rows)], logs=root, device="cpu")
    [x] = study.failing_call(iteration).args
    assert x.shape == shape
    assert not torch.allclose(sums(function(x)), sums(x))


def test_nan_in_an_ignored_row_is_not_held_against_a_gradient():
    def loss(logits, target):
        return torch.nn.functional.cross_entropy(logits, target)

    example = torch.randn(6, 10), torch.tensor([1, 2, -100, 4, 5, -100])
    wb.assert_correct(loss, loss, example=example, backward=True)


PAGED = wb.Signature(
    {
        "cache": "pages page dim",
        "table": wb.Ids("seqs width", into="pages"),
        "lengths": wb.Lengths("seqs", upto="width*page"),
    }
)


def paged_sums(cache, table, lengths):
    return torch.stack(
        [cache[ids].flatten(0, 1)[:n].sum(0) for ids, n in zip(table, lengths.tolist(), strict=True)]
    )


def test_stale_memory_is_tried_though_the_example_fills_every_page():
    def multiplies_page_0_by_zero(cache, table, lengths):
        return paged_sums(cache, table, lengths) + 0 * cache[0, 0]

    example = torch.randn(4, 16, 8), torch.randperm(4).view(2, 2), torch.tensor([32, 32])
    verdict = wb.check(multiplies_page_0_by_zero, paged_sums, example=example, signature=PAGED, budget=24)
    assert verdict.status == "wrong" and "NaN in the memory that the reference does not use" in verdict.detail


def test_a_sum_over_a_paged_sequence_may_err_as_one_of_its_length_does():
    table, steps = torch.zeros(1, 1024, dtype=torch.int32), []
    for length in (100, 65536):
        call = wb.Call(torch.randn(4, 64, 8), table, torch.tensor([length]))
        steps.append(accumulator_step(call, torch.float32) / 2**-23)
    assert steps == [32, 256]
