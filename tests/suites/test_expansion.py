import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tpuflow.core.metrics import Metric
from tpuflow.core.secrets import Secret
from tpuflow.core.tpu import Tpu
from tpuflow.suites import make_suite
from tpuflow.workloads.spec import TEST_NAME

SPOT = {"accelerator": "v6e-8", "zones": ["us-east5-b"], "tier": "spot", "slices": 2}
RESERVED = {"accelerator": "v6e-8", "zones": "us-east1-d", "tier": "reserved", "reservation": "r"}


def expand(test, **defaults):
    defaults = {"tpu": {**SPOT, "slices": 1}, "run": "true", **defaults}
    suite = {"name": "s", "defaults": defaults, "tests": [{"name": "t", **test}]}
    return make_suite(suite, Path()).tests


def test_maps_merge_lists_replace_and_null_drops(load):
    first, second = load("""
        name: demo
        defaults:
          tpu: {accelerator: v6e-8, zones: [us-east5-a, us-east5-b]}
          run: [a, b]
          timeout: 5m
          env: {A: 1, B: 2}
          secrets: {TOKEN: {env: T}, OTHER: "env:O"}
          metrics: {speed: {better: higher, min: 1}, loss: {max: 3}}
        tests:
          - name: first
            tpu: {zones: [us-east1-d]}
            run: c
            timeout: null
            env: {B: , C: 3}
            secrets: {TOKEN: {variable: t}, OTHER: null}
            metrics: {speed: {min: 2}, loss: null, steps: }
          - name: second
            env:
    """).tests
    assert first.tpu == (Tpu(accelerator="v6e-8", zones="us-east1-d"),)
    assert (first.run, first.timeout, first.env) == (("c",), None, {"A": "1", "B": "", "C": "3"})
    assert first.secrets == {"TOKEN": Secret(variable="t")}
    assert first.metrics == {"speed": Metric(better="higher", min=2), "steps": Metric()}
    assert (second.run, second.timeout, second.env) == (("a", "b"), 300, {"A": "1", "B": "2"})


@pytest.mark.parametrize(
    ("default", "own", "expected"),
    [
        (SPOT, {"existing": "mine"}, [{"existing": "mine", "zones": "us-east5-b"}]),
        ({"existing": "mine", "zones": "us-east1-d"}, SPOT, [SPOT]),
        (SPOT, [{"tier": "reserved"}, {}], [{**SPOT, "tier": "reserved"}, SPOT]),
        (
            [RESERVED, SPOT],
            {"runtime": "x"},
            [RESERVED | {"runtime": "x"}, SPOT | {"runtime": "x"}],
        ),
        ([RESERVED, SPOT], [SPOT], [SPOT]),
        (RESERVED, {"tier": "spot"}, [{**RESERVED, "tier": "spot", "reservation": None}]),
    ],
)
def test_places_inherit_only_what_makes_sense(default, own, expected):
    assert expand({"tpu": own}, tpu=default)[0].tpu == tuple(Tpu(**tpu) for tpu in expected)


def test_another_image_does_not_inherit_the_login():
    private = {"name": "private.example/a", "username": "me", "password": "env:P"}
    assert expand({"image": {"name": "other.example/b"}}, image=private)[0].image.password is None
    assert expand({"image": {"tag": "2"}}, image=private)[0].image.username == "me"
    assert str(expand({"image": {"tag": "2"}}, image="a/b:1")[0].image) == "a/b:2"


def test_a_test_inherits_no_second_workload():
    assert expand({"vllm": {"model": "m"}})[0].run == ()
    assert expand({"run": "a"}, vllm={"model": "m"})[0].vllm is None


def test_axes_combine_with_those_of_the_defaults():
    tests = expand({"matrix": {"env.BATCH": [8, 16]}}, matrix={"accelerator": ["v6e-4", "v5e-8"]})
    assert [(test.name, test.tpu[0].accelerator, test.env["BATCH"]) for test in tests] == [
        ("t-v6e-4-batch-8", "v6e-4", "8"),
        ("t-v6e-4-batch-16", "v6e-4", "16"),
        ("t-v5e-8-batch-8", "v5litepod-8", "8"),
        ("t-v5e-8-batch-16", "v5litepod-8", "16"),
    ]
    assert [test.name for test in expand({"matrix": None}, matrix={"model": ["a"]})] == ["t"]


def test_listed_combinations_reach_any_field():
    rows = [
        {"model": "meta-llama/Llama-3.1-8B", "accelerator": "v6e-4"},
        {"name": "busy", "model": "m", "vllm.loads.rate": 4, "metrics.p99.9_ttft_ms.max": 9},
    ]
    llama, busy = expand({"vllm": {"loads": [{"prompts": 1}, {"prompts": 2}]}, "matrix": rows})
    assert (llama.name, llama.vllm.model) == ("t-llama-3-1-8b-v6e-4", rows[0]["model"])
    assert (busy.name, busy.metrics) == ("t-busy", {"p99.9_ttft_ms": Metric(max=9)})
    assert [(load.prompts, load.rate) for load in busy.vllm.loads] == [(1, 4), (2, 4)]


TEXT = st.text("aA/.-é $", max_size=4) | st.text("ab", min_size=200, max_size=201)


@given(st.lists(TEXT, min_size=1, max_size=6, unique=True))
def test_names_are_valid_unique_and_independent_of_order(models):
    def names(values):
        return {test.env["MODEL"]: test.name for test in expand({"matrix": {"model": values}})}

    found = names(models)
    assert found == names(models[::-1])
    assert len(set(found.values())) == len(models)
    assert all(re.fullmatch(TEST_NAME, name) for name in found.values())
