import csv

import pytest
import torch

from tests.support import FLOATS, ROOT, assert_same, random_bits
from workbench import catalog, ops
from workbench.checking.judging import ulp
from workbench.checking.judging.exact import as_outputs, bits, differing
from workbench.checking.reference import oracles

NAMES = ["rad2deg", "copysign", "nextafter"]
with (ROOT / "tests/data/reported_faults.csv").open() as file:
    REPORTED = list(csv.DictReader(file))


def parse(text, dtype):
    if text.startswith("bits:"):
        pattern = int(text[5:], 16).to_bytes(dtype.itemsize, "little")
        return torch.frombuffer(bytearray(pattern), dtype=dtype)
    return torch.tensor([float(text) if dtype.is_floating_point else int(text)], dtype=dtype)


@pytest.mark.parametrize("row", REPORTED, ids=lambda row: f"{row['op']}: {row['fault seen elsewhere']}")
def test_faults_reported_against_other_libraries(row, device):
    dtype = getattr(torch, row["dtype"])
    inputs = [parse(row[name], dtype).to(device) for name in "xy" if row[name]]
    if row["option"] == "scalar y":
        inputs[1] = float(row["y"])
    allowed = int(row["option"].removeprefix("ulp ")) if row["option"].startswith("ulp") else 0
    mode = {"rounding_mode": row["option"]} if row["option"] in ("trunc", "floor") else {}
    results = as_outputs(getattr(ops, row["op"])(*inputs, **mode))
    for got, text, kind in zip(results, row["expected"].split(), (dtype, torch.int32), strict=False):
        assert got.dtype == kind
        assert ulp.distance(got.cpu(), parse(text, kind)) <= allowed


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("dtype", FLOATS)
def test_hard_inputs_against_the_oracle(name, dtype, device):
    operator = catalog.OPERATORS[name]
    inputs = [each.to(device) for each in operator.hard_inputs(dtype)]
    got = getattr(ops, name)(*inputs)
    assert not differing(got, *oracles.from_oracle(operator.oracle, inputs, [got]), operator.nan_sign).any()


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("dtype", FLOATS)
def test_random_bit_patterns_against_torch(name, dtype, device):
    inputs = random_bits(dtype, 1 if name == "rad2deg" else 2, 1 << 17)
    assert_same(getattr(ops, name)(*inputs.to(device)).cpu(), getattr(torch, name)(*inputs))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_all_pairs_of_16_bit_floats(dtype):
    values = torch.arange(-(1 << 15), 1 << 15, device="cuda").short().view(dtype)
    for rows in values.split(4096):
        a = rows[:, None]
        assert torch.equal(bits(ops.copysign(a, values)), bits(a) & 0x7FFF | bits(values) & -0x8000)
        got, wanted = ops.nextafter(a, values), torch.nextafter(a, values)
        wanted = torch.where(a == values, values, wanted)  # C returns the target, which tells -0 from 0
        assert ((bits(got) == bits(wanted)) | (got.isnan() & wanted.isnan())).all()


@pytest.mark.parametrize("sign_dtype", FLOATS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_a_nans_sign_survives_promotion(dtype, sign_dtype, device):
    nans = torch.tensor([-1, torch.iinfo(bits(torch.zeros(1, dtype=sign_dtype)).dtype).max])
    nans = nans.to(bits(torch.zeros(1, dtype=sign_dtype)).dtype).view(sign_dtype).to(device)
    ones = torch.ones(2, dtype=dtype, device=device)
    assert ops.copysign(ones, nans).tolist() == [-1, 1]
    assert ops.copysign(ones, nans[0]).tolist() == [-1, -1]
    assert ops.copysign(ones, -float("nan")).tolist() == [-1, -1]


def test_nextafter_keeps_a_nans_sign_and_payload(device):
    a = torch.tensor([-0x03FF, 0x3C00], dtype=torch.int16, device=device).view(torch.float16)
    assert bits(ops.nextafter(a, a.flip(0))).tolist() == [-0x01FF, -0x01FF]  # 0xFC01, made quiet
