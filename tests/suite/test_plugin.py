import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

SUITE = Path(__file__).with_name("suite_for_a_gpu.py").read_text()

pytestmark = pytest.mark.xdist_group("plugin")


def line_of(text):
    [number] = [n for n, line in enumerate(SUITE.splitlines(), 1) if text in line]
    return number


def run(folder, *words, **environment):
    """Return pytest's output, and each test's outcome with its message."""
    (folder / "test_them.py").write_text(SUITE)
    command = [sys.executable, "-m", "pytest", "-p", "workbench.suite.plugin", "--junitxml=out.xml", *words]
    environment |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""}
    done = subprocess.run(command, cwd=folder, env=os.environ | environment, capture_output=True, text=True)
    cases = ElementTree.parse(folder / "out.xml").iter("testcase") if (folder / "out.xml").exists() else ()
    outcomes = {x.get("name"): (x[0].tag, x[0].get("message")) if len(x) else ("passed", "") for x in cases}
    return done.stdout + done.stderr, outcomes


@pytest.fixture(scope="module")
def without_a_gpu(tmp_path_factory):
    folder = tmp_path_factory.mktemp("suite")
    (folder / "test_extension.py").write_text(
        "raise ImportError('libcudart.so.12: cannot open shared object')"
    )
    return run(folder, "--workbench", "-rs", "-p", "xdist.plugin", "-n", "2", CUDA_VISIBLE_DEVICES="")


@pytest.mark.parametrize(
    ("name", "outcome", "words"),
    [
        ("test_double[]", "passed", ""),
        ("test_gather", "passed", ""),
        ("test_torchs_own_sums_are_as_exact_as_a_gpus", "passed", ""),
        ("test_a_race_that_is_meant", "passed", ""),
        ("test_the_default_device_and_pinned_memory", "passed", ""),
        ("test_autocast", "passed", ""),
        ("test_a_forgotten_device", "failure", "y cannot be accessed from Triton"),
        ("test_a_missing_reset", "failure", "assert 2.0 == 1"),
        ("test_autotuned", "passed", ""),
        ("test_a_move_to_the_gpu_copies", "passed", ""),
        ("test_double[reads]", "failure", f":{line_of('the stray read')}: in double, program 2 reads x at"),
        ("test_double[writes]", "failure", "writes y at offset 300, out of bounds"),
        ("test_backward", "failure", "writes y at offset 300, out of bounds"),
        ("test_swallowed", "failure", "out of bounds"),
        ("test_double[skips]", "failure", "Tensor-likes are not close"),
        ("test_race", "failure", f":{line_of('the race')}: in racing, program 1 writes y"),
        ("test_misspelt_option", "failure", "num_warp"),
        ("test_huge", "skipped", "too large for the interpreter: it makes a tensor"),
        ("test_slow", "skipped", "too large for the interpreter: it would take over 30 s"),
        ("test_graph", "skipped", "it needs a real GPU: with torch.cuda.graph"),
    ],
)
def test_a_suite_for_a_gpu_reaches_its_verdicts_without_one(without_a_gpu, name, outcome, words):
    got, message = without_a_gpu[1][name]
    assert got == outcome and words in message


def test_the_summary_adds_up_the_workers(without_a_gpu):
    printed = without_a_gpu[0]
    assert "gather (test_them.py:" in printed and "): 2 launches" in printed
    assert f"line {line_of('if NEGATE')}, never true: if NEGATE:" in printed
    assert f"line {line_of('the gather')}, mask never left out a lane" in printed
    # 2^31 elements are 2^25 rows of 64, and 2^24 blocks of 128.
    assert "right up to about 32,505,856 as a value in ids, past which `row * stride` wraps" in printed
    assert "right up to about 16,777,216 programs along axis 0" in printed
    assert printed.count("programs along axis 0") == 1
    assert "double never wrote 3 of the 300 elements of y" in printed
    assert "it needs CUDA C++: libcudart" in printed


def test_without_its_flag_it_imports_no_torch(tmp_path):
    (tmp_path / "test_plain.py").write_text("import sys\ndef test_it(): assert 'torch' not in sys.modules")
    printed, outcomes = run(tmp_path, "test_plain.py", PYTHONPATH=str(Path(__file__).parents[2]))
    assert outcomes == {"test_it": ("passed", "")} and "workbench:" not in printed


@pytest.mark.gpu
def test_on_a_gpu_the_tests_run_there_with_fences_and_poison(tmp_path):
    printed, outcomes = run(tmp_path, "--workbench")
    failed = {name for name, (outcome, _) in outcomes.items() if outcome != "passed"}
    faulty = {"test_double[writes]", "test_double[skips]", "test_backward", "test_swallowed"}
    assert failed == {*faulty, "test_misspelt_option", "test_a_forgotten_device", "test_a_missing_reset"}, (
        printed
    )
    assert "double wrote outside the memory of y" in outcomes["test_backward"][1]
    assert "double never wrote 3 of the 300 elements of y" in printed
    assert "as a value in ids" in printed
