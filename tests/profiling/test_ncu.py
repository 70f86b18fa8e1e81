"""The captured output is ncu 2025.3.1's on an H100, for kernels that were each built with one problem."""

import atexit
import os
import shutil
import time
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from tests.support import GPU, ROOT, result
from workbench.profiling import ceilings, counters, ncu
from workbench.records.store import Store
from workbench.reporting.document import report
from workbench.reporting.tables import profiles

pytestmark = pytest.mark.slow

CAPTURED = ROOT / "tests/data/ncu_planted_h100.csv"
CALLS = ncu.launches(CAPTURED.read_text(), 15)
A_CALL = [lambda: torch.ones(1).neg]


def test_figures_are_in_base_units_and_belong_to_their_calls():
    assert [len(each) for each in CALLS] == [1] * 12 + [3, 1, 1]
    [ours], [theirs] = CALLS[:2]
    assert theirs["kernel"].startswith("void at::vectorized_elementwise_kernel")
    wanted = {
        "duration_s": 87.104e-6,
        "bytes_moved": 247_622_400,
        "dram_pct": 84.83,
        "registers": 26,
        "load_bytes": 16,
    }
    assert {name: ours[name] for name in wanted} == wanted
    assert list(ours["stalls_pct"]) == ["long_scoreboard", "mio_throttle", "lg_throttle"]
    assert None not in ours.values()


@given(
    st.integers(0, 10**12),
    st.sampled_from([("usecond", 1e-6), ("ms", 1e-3), ("Mbyte", 1e6), ("Gbyte/s", 1e9), ("%", 1)]),
)
def test_thousands_separators_and_scaled_units(number, unit):
    text = f'==PROF== noise\n"Kernel Name","x","y"\n"","{unit[0]}",""\n"f<a, b>","{number:,}.5","n/a"\n'
    assert list(counters.rows(text)) == [
        {"Kernel Name": "f<a, b>", "x": (number + 0.5) * unit[1], "y": "n/a"}
    ]


def logged(folder, call, over_floor, host_us=20):
    rates = {"memory": 3e12, "fma": 3e13, "integer": 1.5e13}
    profile = {"candidate": call, "baseline": CALLS[1], "ceilings": rates}
    facts = {"bytes": {"read": 1 << 27, "written": 1 << 27}, "host_us": {"candidate": host_us, "baseline": 5}}
    Store(folder, "s").add_iteration("x")
    Store(folder, "s").write("x", GPU, [result(time=5 * over_floor, profile=profile, **facts)], {})
    return profiles.table(wb.read_logs(folder, "s")).set_index("iteration").loc["x"]


@pytest.mark.parametrize(
    ("call", "over_floor", "bound", "words"),
    [
        (0, 1.0, "memory", "Only moving fewer bytes"),
        (2, 5.67, "special pipe", "Bound by the special pipe (99% busy), at 5.67x the floor"),
        (3, 8.69, "float64 pipe", "Do in float32"),
        (4, 13.1, "integer pipe", "multiply-adds"),
        (5, 3.4, "latency", "Loads are scalar (2 B a thread)"),
        (11, 1.76, "latency", "Occupancy is low (12%), so launch more programs than 256"),
        (9, 16.68, "memory", "uncoalesced (6% of each sector"),
        (10, 11.22, "memory", "Registers spill (2631 MB)"),
        (12, 2.97, "memory", "2.8 times the bytes needed, so fuse its 3 launches"),
        (13, 1.0, "host", "the CPU 20.0 µs and the GPU 2.7 µs"),
        (13, 1.0, "host", "On the GPU: bound by memory"),
    ],
)
def test_each_planted_problem_is_named(call, over_floor, bound, words, tmp_path):
    row = logged(tmp_path, CALLS[call], over_floor)
    assert row.bound == bound and words in row.diagnosis


def test_idle_lanes_are_not_taken_for_scalar_loads(tmp_path):
    row = logged(tmp_path, [CALLS[3][0] | {"load_bytes": 1.7, "active_lanes": 10}], 3)
    assert row.diagnosis.endswith("floor. Warps diverge (10 of 32 lanes work), so branch less.")


def test_a_gpu_that_lacks_counters_still_gets_a_report(tmp_path):
    row = logged(tmp_path, [counters.figures({"Kernel Name": "k", "gpu__time_duration.sum": 1e-3})], 3)
    assert row.bound == "unknown" and "nan" not in row.diagnosis
    assert "3.00x the floor" in report.export(tmp_path, "s").read_text()


@pytest.fixture
def fake_ncu(tmp_path, monkeypatch):
    def install(script):
        (tmp_path / "my ncu").write_text(f"#!/bin/sh\ncd '{tmp_path}'\n{script}\n")
        (tmp_path / "my ncu").chmod(0o755)
        monkeypatch.setenv("WORKBENCH_NCU", f"env '{tmp_path}/my ncu'")

    return install


def test_the_configured_command_runs_with_the_clocks_left_alone(fake_ncu, tmp_path):
    fake_ncu(f"echo \"$@\" > arguments; cat '{CAPTURED}'")
    assert ncu.profile(A_CALL * 15, 0, 20) == CALLS
    assert (tmp_path / "arguments").read_text().startswith("--clock-control none --profile-from-start off ")


def test_a_call_of_several_launches_is_timed_again_with_its_caches_kept(fake_ncu, tmp_path):
    table = ['"Range","Kernel Name","gpu__time_duration.sum","dram__bytes_read.sum"', '"","","us","byte"']
    table += [f'"workbench-call-12","{each["kernel"]}","2","7"' for each in CALLS[12]]
    (tmp_path / "warm").write_text("\n".join(table))
    fake_ncu(f"case \"$*\" in *'--cache-control none'*) cat warm;; *) cat '{CAPTURED}';; esac")
    warm = [each | {"duration_s": 2e-6, "bytes_moved": 7} for each in CALLS[12]]
    assert ncu.profile(A_CALL * 15, 0, 20) == [*CALLS[:12], warm, *CALLS[13:]]


def test_the_heavy_half_of_fma_and_sm_120s_names_are_read():
    share = "_cycles_active.avg.pct_of_peak_sustained_elapsed"
    row = {"Kernel Name": "k", f"sm__pipe_fma{share}": 45.0, f"sm__pipe_fmaheavy{share}": 90.0}
    figures = counters.figures(row | {"dram__bytes_op_read.sum": 3.0, "dram__bytes_op_write.sum": 4.0})
    assert (figures["pipes_pct"], figures["bytes_moved"]) == ({"fma": 90}, 7)


@pytest.mark.gpu
@pytest.mark.skipif(not shutil.which("ncu"), reason="needs ncu")
@pytest.mark.xdist_group("ncu")
def test_a_backward_pass_is_profiled_without_its_forward_and_with_warm_caches():
    def prepare():
        atexit.register(os.abort)  # autograd's thread does this now and then.
        x = torch.randn(1 << 20, device="cuda", requires_grad=True)
        y = x.neg().neg()
        return partial(torch.autograd.grad, y, x, torch.ones_like(y))

    # Another test's kernel may run between the two and evict the data, so the best of several counts.
    pairs = ncu.profile([prepare] * 8, 0, 120)
    assert min(second["bytes_moved"] / first["bytes_moved"] for first, second in pairs) < 0.5


@pytest.mark.gpu
def test_the_tensor_ceiling_is_measured_and_tf32_is_left_as_it_was():
    device, precision = torch.device("cuda", 0), torch.backends.cuda.matmul.fp32_precision
    half, single = (ceilings.tensor_flops(device, dtype) for dtype in (torch.bfloat16, torch.float32))
    assert 1e12 < single < half < 5 * single
    assert ceilings.tensor_flops(device, torch.int32) is None
    assert torch.backends.cuda.matmul.fp32_precision == precision


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (
            "echo '==ERROR== ERR_NVGPUCTRPERM - The user does not have permission'; exit 1",
            "sudo -n .*AdminUsers=0",
        ),
        ("echo 'sudo: a password is required' >&2; exit 1", "ncu failed: sudo: a password is required"),
        (
            "echo 'KeyError: 3' >&2; echo '==ERROR== The application returned an error code (1).'; exit 1",
            "KeyError",
        ),
        ("echo '==WARNING== No kernels were profiled.'", "no kernel launch.*No kernels were profiled"),
    ],
)
def test_each_failure_has_its_own_message(script, message, fake_ncu):
    fake_ncu(script)
    with pytest.raises(ncu.Unavailable, match=message):
        ncu.profile(A_CALL, 0, 20)


def test_a_missing_ncu_names_the_variable(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("WORKBENCH_NCU", raising=False)
    with pytest.raises(ncu.Unavailable, match=r"ncu was not found.*WORKBENCH_NCU"):
        ncu.profile(A_CALL, 0, 20)


def test_a_timeout_stops_the_profiled_program_too(fake_ncu, tmp_path):
    fake_ncu("(sleep 1; touch survived) & wait")
    with pytest.raises(ncu.Unavailable, match=r"did not finish in 0\.3 s.*raise the timeout"):
        ncu.profile(A_CALL, 0, 0.3)
    time.sleep(1.2)
    assert "survived" not in os.listdir(tmp_path)


@pytest.mark.parametrize(("pipe", "dtype"), ceilings.PIPES.items())
def test_a_ceilings_kernel_issues_what_it_counts(pipe, dtype):
    [kernel] = wb.inspect(partial(ceilings.spin, pipe=pipe), torch.empty(1024, dtype=dtype)).kernels
    assert (
        ceilings.STEPS
        <= kernel.summary[f"{pipe} pipe"]
        <= kernel.summary["instructions an element"]
        < 1.05 * ceilings.STEPS
    )
