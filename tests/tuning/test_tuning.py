"""Tuning. Without a GPU a model of cost stands in for the clock, and the rest is real."""

import json
import os
from dataclasses import asdict
from functools import partial

import pytest
import torch
import triton
import triton.language as tl

import workbench as wb
from tests.support import python
from workbench import catalog, ops
from workbench.backend.device import chip_named, chip_of
from workbench.calls.call import Call
from workbench.errors import BadInput
from workbench.kernels.elementwise import winners
from workbench.profiling.sampling import Sampler
from workbench.tuning import compilers, stored_winners
from workbench.tuning.tuner import Tuner

pytestmark = pytest.mark.slow

QUICK = wb.Timer(rounds=5)


def bit_count(x):
    return sum((x >> i) & 1 for i in range(8))


COUNT = wb.Operator("count", bit_count, inputs=1)


@wb.elementwise(tuned=True, launch=wb.Launch(block=512))
def count(x, STEPS: tl.constexpr = 12):
    total = tl.zeros_like(x)
    for _ in tl.static_range(STEPS):
        total += (x != 0).to(x.dtype)
        x &= x - 1
    return total


@triton.jit
def count_kernel(source, target, n, BLOCK: tl.constexpr, STEPS: tl.constexpr, MASKED: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = i < (n if MASKED else n // 16 * 16)
    x = tl.load(source + i, inside)
    total = tl.zeros_like(x)
    for _ in tl.static_range(STEPS):
        total += (x != 0).to(x.dtype)
        x &= x - 1
    tl.store(target + i, total, inside)


def launcher(x, BLOCK=1024, STEPS=12, MASKED=True, num_warps=4, out=None):
    x = x.contiguous()
    out = torch.empty_like(x) if out is None else out
    count_kernel[(triton.cdiv(x.numel(), BLOCK),)](
        x, out, x.numel(), BLOCK, STEPS, MASKED, num_warps=num_warps
    )
    return out


@pytest.fixture
def timed(monkeypatch):
    """The settings of every timing, which takes a microsecond a step and one more for a mask."""
    seen = []

    def times_us(self, function, samples):
        if isinstance(function, partial):
            settings = function.keywords
        else:
            settings = function.definition.overrides if hasattr(function, "definition") else {}
        seen.append(settings)
        return [settings.get("STEPS", 12) + settings.get("MASKED", True)] * samples

    monkeypatch.setattr(Sampler, "times_us", times_us)
    monkeypatch.setattr(Tuner, "check_only", Tuner.run)
    return seen


def study_on(device, folder, *cases, operator=COUNT):
    # No value of this case has more than four bits, so only the hard inputs can expose a short unroll.
    cases = cases or [wb.Case("uint8", 1 << 22, values="uniform:0:16")]
    return wb.Study("s", operator, cases, device=device, logs=folder, timer=QUICK)


@pytest.mark.parametrize("function", [count, launcher])
def test_an_unroll_that_is_too_short_is_wrong_and_never_fastest(function, device, tmp_path, request):
    if device.type == "cpu":
        request.getfixturevalue("timed")
    study = study_on(device, tmp_path)
    [row] = study.tune("tuned", function, {"STEPS": [10, 2, 7, 8]}).itertuples()
    trials = study.trials("tuned").set_index("STEPS")
    assert trials.status.to_dict() == {2: "wrong", 7: "wrong", 8: "passed", 10: "passed"}
    assert trials.time_us.isna().to_dict() == {2: True, 7: True, 8: False, 10: False}
    assert "255" in trials.reason[7]
    assert (row.space, row.tried, row.wrong) == (4, 4, 2)
    if device.type == "cpu":
        assert (row.settings, row.gain) == ("STEPS=8", round(13 / 9, 4))
    assert set(study.results().status) == {"passed"}


def test_a_winner_that_fails_only_at_awkward_sizes_gives_way(timed, tmp_path):
    study = study_on("cpu", tmp_path)
    [row] = study.tune("tuned", launcher, {"MASKED": [False, True], "STEPS": [8]}).itertuples()
    assert row.settings == "MASKED=True, STEPS=8"
    assert study.trials("tuned").set_index("MASKED").status.to_dict() == {False: "wrong", True: "passed"}


def test_settings_that_gain_nothing_do_not_replace_the_functions_own(timed, tmp_path):
    [row] = study_on("cpu", tmp_path).tune("tuned", count, {"warps": [2, 4]}).itertuples()
    assert (row.settings, row.gain) == ("its own", 1)


def test_an_interrupted_tuning_resumes_and_a_finished_one_is_not_repeated(timed, tmp_path, monkeypatch):
    space, model = {"STEPS": [8, 9, 10, 11, 12]}, Sampler.times_us

    def interrupted(*arguments):
        if len(timed) == 3:
            raise KeyboardInterrupt
        return model(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Sampler, "times_us", interrupted)
        study_on("cpu", tmp_path).tune("tuned", count, space)
    before = {each["STEPS"] for each in timed}
    timed.clear()
    [row] = study_on("cpu", tmp_path).tune("tuned", count, space).itertuples()
    assert {each["STEPS"] for each in timed[:2]} == set(space["STEPS"]) - before
    assert (row.settings, row.tried) == ("STEPS=8", 5)
    timed.clear()
    assert study_on("cpu", tmp_path).tune("tuned", count, space).settings.tolist() == ["STEPS=8"]
    assert timed == []


def test_without_a_gpu_configurations_are_checked_and_nothing_is_stored(tmp_path):
    study = study_on("cpu", tmp_path)
    [row] = study.tune("tuned", count, {"STEPS": [7, 8]}).itertuples()
    assert (row.settings, row.tried, row.wrong) == ("not timed", 2, 1)
    assert study.trials("tuned").time_us.isna().all() and not winners.own_file().exists()


def test_without_a_gpu_a_small_space_is_compiled_whole_and_a_right_configuration_is_logged(tmp_path):
    study = study_on("cpu", tmp_path)
    study.tune("tuned", partial(launcher, STEPS=1), {"STEPS": [7, 8], "num_warps": [3, 4]})
    statuses = study.trials("tuned").set_index(["STEPS", "num_warps"]).status.to_dict()
    assert statuses == {(7, 3): "failed", (7, 4): "wrong", (8, 3): "failed", (8, 4): "passed"}
    assert set(study.results().status) == {"passed"}


def test_a_configuration_that_crashes_the_compiler_costs_only_itself(monkeypatch):
    monkeypatch.setattr(compilers, "LIMIT_S", 1)
    with compilers.Compilers(lambda key: os._exit(1) if key == "crash" else 1 / key) as pool:
        assert [pool.next([key]) for key in ("crash", 0, 1)] == [("crash", False), (0, True), (1, True)]


@pytest.mark.parametrize(
    ("function", "space", "message"),
    [
        (count, {"STEP": [1]}, "no parameter 'STEP' to tune; it has block, warps, stages, registers, STEPS"),
        (count, {"block": [100]}, "block must be a power of two"),
        (count, {"warps": 4}, "warps needs a list"),
        (count, {}, "a space maps parameters"),
        (count, {"STEPS": range(1000), "registers": range(24, 256)}, "232,000 configurations"),
        (count_kernel, {"BLOCK": [64]}, "pass the function that launches it"),
        (launcher, None, "a launcher needs a space"),
        (launcher, {"warps": [1]}, "it has BLOCK, STEPS, MASKED, num_warps"),
    ],
)
def test_a_bad_space_is_refused_before_anything_is_logged(function, space, message, tmp_path):
    with pytest.raises(BadInput, match=message):
        study_on("cpu", tmp_path).tune("tuned", function, space)
    assert not list(tmp_path.iterdir())


def store(kernel, chip, dtype, **settings):
    definition = kernel.definition
    entry = {
        "kernel": definition.name,
        "source_hash": definition.source_hash,
        "dtype": dtype,
        "settings": settings,
    }
    stored_winners.add(entry | asdict(chip.platform), winners.own_file())


def warps(kernel, x, target="sm_90"):
    return kernel.compile_for(target, x).metadata.num_warps


def test_a_winner_serves_only_its_own_source_device_and_dtype_and_dense_calls():
    store(count, chip_named("sm_90"), "uint8", warps=2, STEPS=8)
    x = torch.empty(1 << 16, dtype=torch.uint8, device="meta")
    assert warps(count, x) == 2
    others = [
        warps(count, x, "sm_80"),
        warps(count, x.char()),
        warps(count, x[::2]),
        warps(count.configure(), x),
    ]
    assert [*others, warps(wb.elementwise(count.math, tuned=True, bits=True), x)] == [4] * 5


@pytest.mark.parametrize("content", ["[{", '{"a": 1}', None])
def test_damaged_winners_are_named_and_the_call_goes_on(content):
    store(count, chip_named("sm_90"), "uint8", warps=3)
    if content:
        winners.own_file().write_text(content)
    with pytest.warns(UserWarning, match=r"winners\.json .* delete it"):
        assert warps(count, torch.empty(64, dtype=torch.uint8, device="meta")) == 4


def test_a_new_winner_makes_only_its_platform_and_dtype_stale(tmp_path):
    cases = [wb.Case("uint8", 64), wb.Case("int8", 64)]
    study_on("cpu", tmp_path, *cases).iterate("x", count)
    record = json.loads((tmp_path / "s/x/cpu.interpreter.json").read_text())
    (tmp_path / "s/x/sm_90.nvidia.json").write_text(
        json.dumps(record | {"platform": asdict(chip_named("sm_90").platform)})
    )
    store(count, chip_named("sm_90"), "uint8", warps=2)
    study_on("cpu", tmp_path, *cases).iterate("x", count)
    assert set(wb.read_logs(tmp_path, "s").query("stale")[["platform", "dtype"]].itertuples(False, None)) == {
        ("sm_90", "uint8")
    }


def test_the_command_names_wrong_configurations(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import triton.language as tl, workbench as wb\n"
        "@wb.elementwise\ndef neg(x, SIGN: tl.constexpr = -1):\n    return x * SIGN\n"
    )
    command = "-m workbench tune mine.py:neg --dtype int8 --device cpu --space SIGN=-1,1"
    done = python(*command.split(), cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("wrong: int8, SIGN=1: ") and "not timed" in done.stdout
    [logged] = {each["command"] for each in wb.read_logs(tmp_path / "logs", "neg-tuning").environment}
    assert logged == command.removeprefix("-m ")
    again = python(*command.replace("int8", "int16").replace("-1,1", "-1").split(), cwd=tmp_path)
    assert "int16" in again.stdout and "int8" not in again.stdout


@pytest.mark.gpu
def test_in_place_inputs_are_restored_before_every_call():
    x, seen = torch.ones(1024, device="cuda"), []

    def in_place(x):
        seen.append(x[0].item())
        x.add_(1)

    assert len(Sampler(Call(x), x.device).times_us(in_place, 3)) == 3
    assert seen == [1, 1, 1, 1]


@pytest.mark.gpu
def test_ops_takes_a_winner_as_soon_as_it_is_stored(tmp_path):
    a = torch.arange(1 << 22, device="cuda", dtype=torch.int16)
    study = study_on("cuda", tmp_path, wb.Case("int16", 1 << 22), operator=catalog.OPERATORS["gcd"])
    study.tune("tuned", ops.gcd, {"block": [128, 512], "warps": [1]})
    [entry] = winners.read(winners.own_file())
    assert (entry["kernel"], entry["dtype"], entry["device"]) == (
        "gcd",
        "int16",
        torch.cuda.get_device_name(),
    )
    from workbench.kernels.gcd import gcd

    store(gcd, chip_of(a.device), "int16", block=4096, warps=16)
    gcd.forget_plans()
    with torch.profiler.profile() as profiler:
        assert torch.equal(ops.gcd(a, a + 6), torch.gcd(a, a + 6))
    gcd.forget_plans()
    profiler.export_chrome_trace(str(tmp_path / "trace.json"))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [each["args"]["block"][0] for each in events if each.get("name") == "flat"] == [16 * 32]
