"""`workbench check` on an example, and under compute-sanitizer."""

import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from tests.support import ROOT, python
from workbench.cli import main
from workbench.cli.sanitizer import verdict_in

SOURCE = """
import torch, triton, triton.language as tl

@triton.jit
def sums(x, out, width, BLOCK: tl.constexpr, MASKED: tl.constexpr):
    row, i = tl.program_id(0), tl.arange(0, BLOCK)
    values = tl.load(x + row * width + i, (i < width) | (not MASKED))
    tl.store(out + row, tl.sum(tl.where(i < width, values, 0)))

def good(x, masked=True):
    out = x.new_empty(len(x))
    sums[(len(x),)](x.contiguous(), out, x.shape[1], triton.next_power_of_2(x.shape[1]), masked)
    return out

def reads_on(x):
    return good(x, False)

def reads_the_neighbour(x):
    both = [x.contiguous().clone() for _ in range(2)]
    first, out = min(both, key=torch.Tensor.data_ptr), x.new_empty(len(x) + 1)
    sums[(len(x) + 1,)](first, out, x.shape[1], triton.next_power_of_2(x.shape[1]), True)
    return out[:-1]

def reference(x):
    return x.sum(1)

def build(device):
    return torch.randn(4, 128, device=device)

arguments = (torch.randn(4, 128),)
"""


@pytest.fixture(autouse=True)
def _file(tmp_path, monkeypatch):
    (tmp_path / "k.py").write_text(SOURCE)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        ("k.py:good --example k.py:build --budget 5", 0, "the example and 5 variations"),
        ("k.py:reads_on --example k.py:arguments", 1, "k.py, line 7"),
        ("k.py:reads_on --example k.py:build --pin 128 --budget 5", 0, "passed"),
        ("k.py:good --example k.py:build --backward", 1, "the gradient of x is missing"),
        ("k.py:good --example k.py:absent", 2, "k.py defines no 'absent'"),
        ("k.py:arguments --example k.py:build", 2, "k.py:arguments is nothing to call"),
        ("k.py:good --example k.py:build --sanitize", 2, "--sanitize needs a GPU"),
    ],
)
def test_an_example_from_a_file(words, status, said):
    done = CliRunner().invoke(
        main, ["check", "--against", "k.py:reference", "--device", "cpu", *words.split()]
    )
    assert (done.exit_code, said in done.output) == (status, True), done.output


@pytest.mark.parametrize(
    ("log", "verdict"),
    [
        ("COMPUTE-SANITIZER|ERROR SUMMARY: 0 errors", ("passed", "no invalid access")),
        (
            "COMPUTE-SANITIZER|Invalid __global__ read of size 4 bytes|    at f+0x90 in k.py:7|"
            "|ERROR SUMMARY: 9 errors",
            ("wrong", "Invalid __global__ read of size 4 bytes, at f+0x90 in k.py:7 (9 in all)"),
        ),
        (
            "COMPUTE-SANITIZER|Error: Device not supported||ERROR SUMMARY: 0 errors",
            ("not run", "Error: Device not supported"),
        ),
        ("", ("not run", "it wrote no report")),
    ],
)
def test_only_a_clean_report_passes(log, verdict):
    assert verdict_in("".join(f"========= {line}\n" for line in log.split("|"))) == verdict


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "status", "said"),
    [
        ("good", 0, "passed"),
        ("reads_on", 1, "wrong: Invalid __global__ read"),
        ("reads_the_neighbour", 1, "wrong: Invalid __global__ read"),
    ],
)
def test_the_sanitizer_sees_a_read_past_the_end(name, status, said, tmp_path):
    words = f"check k.py:{name} --against k.py:reference --example k.py:build --sanitize"
    # The example alone must show an overrun that lands in the next allocation.
    words += " --budget 0" if name == "reads_the_neighbour" else " --budget 4"
    done = python("-m", "workbench", *words.split(), cwd=tmp_path)
    assert (done.returncode, f"compute-sanitizer: {said}" in done.stdout) == (status, True), (
        done.stdout + done.stderr
    )


NOISY = """
import os
import torch
import triton
import triton.language as tl

DEVICE = triton.runtime.driver.active.get_active_torch_device()
print("imported on", torch.cuda.get_device_name())
os.write(1, b"from C")

@triton.jit
def kernel(x, y, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(y, tl.max(tl.load(x + at, at < n, other=0)))

def largest(x):
    y = torch.empty((), device=DEVICE)
    kernel[(1,)](x.contiguous(), y, len(x), triton.next_power_of_2(len(x)))
    return y

def reference(x):
    return x.max()

def example(device):
    return (-1 - torch.rand(5, device=DEVICE),)
"""


def test_json_holds_the_whole_verdict_and_nothing_else_is_printed(tmp_path):
    (tmp_path / "k.py").write_text(NOISY)
    words = "k.py:largest --against k.py:reference --example k.py:example --device cpu --format json"
    command = [sys.executable, "-m", "workbench", "check", *words.split()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    data = json.loads(done.stdout)
    assert (done.returncode, data["status"], len(data["checks"])) == (1, "wrong", 1)
    assert "imported on NVIDIA H100" in done.stderr and "from C" in done.stderr
    assert data["suspects"][0]["line"] == 14 and "other=0" in data["suspects"][0]["source"]
    [mismatch] = data["mismatches"]
    assert mismatch["example"]["got"] == 0 and mismatch["example"]["wanted"] == max(
        data["call"]["x"]["values"]
    )
    manual = (ROOT / "docs" / "checking.md").read_text()
    assert [key for key in data if f"`{key}`" not in manual] == []


def test_an_error_of_the_reference_is_bad_input(tmp_path):
    (tmp_path / "k.py").write_text("import torch\nx = torch.ones(3)\nmine = abs\ndef bad(x): return {}[1]")
    words = "k.py:mine --against k.py:bad --example k.py:x --device cpu".replace(
        "k.py", str(tmp_path / "k.py")
    )
    done = CliRunner().invoke(main, ["check", *words.split()])
    assert done.exit_code == 2 and "the reference raised KeyError in k.py, line 4" in done.output
