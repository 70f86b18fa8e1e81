import pytest

from workbench.batch import notebooks, plan
from workbench.errors import BadInput


def jobs(folder, text, *pairs, device=None):
    (folder / "plan.yaml").write_text(text)
    return plan.jobs([str(folder / "plan.yaml")], pairs, device, False, None)


PLAN = """
devices: [cpu, all]
parameters: {iterations: [no]}
grid: {dtypes: [int8, [int16, int32]]}
studies:
  - name: lcm
    grid: {large_size: [0, 64]}
  - name: division
    devices: cuda:1
    parameters: {dtypes: float32}
"""


def test_a_plan_is_every_point_of_each_studys_grid(tmp_path):
    found = [(job.path.stem, job.parameters, devices) for job, devices in jobs(tmp_path, PLAN)]
    assert found == [
        *(
            ("lcm", {"iterations": ["no"], "dtypes": dtypes, "large_size": size}, ["cpu", "all"])
            for dtypes in (["int8"], ["int16", "int32"])
            for size in (0, 64)
        ),
        ("division", {"iterations": ["no"], "dtypes": ["float32"]}, ["cuda:1"]),
    ]


def test_the_command_line_overrules_it(tmp_path):
    found = jobs(tmp_path, PLAN, ("dtypes", "int64"), device="cpu")
    assert [(job.parameters["dtypes"], devices) for job, devices in found] == [(["int64"], ["cpu"])] * 3
    assert (
        found[0][0].command()
        == """workbench run lcm -p iterations '["no"]' -p dtypes '["int64"]' -p large_size 0"""
    )


def test_an_alias_repeats_its_value(tmp_path):
    text = "studies: [{name: lcm, parameters: &few {dtypes: [int8]}}, {name: division, parameters: *few}]"
    assert [job.parameters for job, _ in jobs(tmp_path, text)] == [{"dtypes": ["int8"]}] * 2


BOMB = "a: &a0 [x, x]\n" + "".join(f"a{i}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("study: [lcm]", "no key 'study'; did you mean 'studies'"),
        ("studies: [lcm]\ngrid: {dtype: [int8]}", "no parameter 'dtype'; did you mean 'dtypes'"),
        ("studies: [lcm]\ngrid: {large_size: [1, big]}", "large_size must be like its default"),
        ("studies: [lcm]\ngrid: {large_size: 4}", "needs a list of values"),
        ("studies: [lcm]\nstudies: [lgamma]", "repeats a key"),
        ("studies: [lcm", "not valid YAML.*line 1"),
        ("", "must be a mapping"),
        (f"studies: [lcm]\ngrid: {{large_size: {[*range(40)]}, shape: {[*range(40)]}}}", "1,600 jobs"),
        ("[" * 5000, "nested more than 20 deep"),
        (BOMB, "more than 100,000 values"),
        ("&loop [*loop]", "more than 100,000 values"),
        ("[" * 21 + "]" * 21, "nested more than 20 deep"),
        ("[" * 20 + "]" * 20, "must be a mapping"),
        ("studies:\n  - name: lcm\n    name: lgamma", "line 2: this mapping repeats a key"),
        ("#" * (2 << 20), "larger than 1 MiB"),
    ],
    ids=range(15),
)
def test_a_bad_plan_is_refused_with_its_cause(text, message, tmp_path):
    with pytest.raises(BadInput, match=f"plan.yaml.*{message}"):
        jobs(tmp_path, text)


@pytest.mark.parametrize(
    "text", ['{"nbformat": 4.0, "nbformat_minor": 5, "cells": [], "metadata": {}}', "[]"]
)
def test_a_damaged_notebook_is_bad_input(text, tmp_path):
    (path := tmp_path / "mine.ipynb").write_text(text)
    with pytest.raises(BadInput, match=r"mine\.ipynb is not a readable notebook: ."):
        notebooks.defaults(path)
