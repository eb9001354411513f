from datetime import timedelta

import pytest

from tpuflow.core.errors import BadInput
from tpuflow.core.tpu import Tpu
from tpuflow.suites import make_lease, make_suite, make_test

TPU = Tpu(accelerator="v6e-8", zones="us-east5-b")


@pytest.mark.parametrize(
    ("field", "start", "end"),
    [
        ("timout: 1m", "7: timout: is not a known field.", "Did you mean 'timeout'?"),
        ("timout:", "7: timout: is not a known field.", "Did you mean 'timeout'?"),
        ("timeout: 30", "7: timeout: '30' has no unit.", "Did you mean '30m' or '30s'?"),
        ("accelerator: v6e-8", "7: accelerator:", "It belongs under `tpu`."),
        ("tpu: {zone: us-east5-b}", "7: tpu.zone:", "Did you mean 'zones'?"),
        ("tpu: {accelerator: v6e-15}", "7: tpu.accelerator:", "Did you mean 'v6e-16'?"),
        ("tpu: {tier: spott}", "7: tpu.tier:", "Did you mean 'spot'?"),
        ("tpu: v6e-8", "7: tpu:", "must be a map of fields."),
        ("tpu:\n    zones:\n    - us-east5-b\n    - us-east5", "10: tpu.zones[1]:", "?"),
        ("metrics: {m: {better: Lower}}", "7: metrics.m.better:", "Did you mean 'lower'?"),
        ("metrics: {m: {maximum: 1}}", "7: metrics.m.maximum:", "Did you mean 'max'?"),
        ("metrics: {m: {max: '1,5'}}", "7: metrics.m.max:", "written like 1250.5."),
        ("max_preemptions: -1", "7: max_preemptions: must be greater", "0."),
        ("env: {A-B: 1}", "7: env.A-B:", "letters, digits and underscores."),
        ("env: [A=1]", "7: env:", "{NAME: value}."),
        ("run:\n  - ok\n  - echo a: b", "9: run[1]: must be text.", "{ or [."),
        ("run: null", "6: test 'a': needs `run`", "cannot pass."),
        ("secrets: {TOKEN: hf_marker}", "7: secrets.TOKEN: a secret is a ref", "connection:ID."),
        ("secrets: {TOKEN: }", "7: secrets.TOKEN: a secret is a ref", "connection:ID."),
        ("image: https://me:marker@host/app", "7: image.name: is not an image name.", "'."),
        ("files:\n  - suite.yaml\n  - suit.yaml", "9: files[1]:", "Did you mean 'suite.yaml'?"),
        ("matrix:\n    accelerator:\n    - v6e-4\n    - v6e-5", "10: tpu.accelerator:", "'v6e-4'?"),
        ("matrix:\n    acelerator: [v6e-4]", "8: acelerator:", "Did you mean 'accelerator'?"),
        ("matrix: {model: []}", "7: matrix.model:", "has no values."),
        ("matrix: {model: }", "7: matrix.model:", "has no values."),
        ("matrix: [a, b]", "7: matrix: must be a map", "values."),
        ("matrix: {model: [a, a]}", "6: name: two tests are called", "line 6."),
        ("vllm: {model: m, loads: {args: --port 1}}", "7: vllm.loads.args: cannot", "address."),
        ("vllm: {model: m, loads: {promts: 1}}", "7: vllm.loads.promts:", "'prompts'?"),
    ],
)
def test_an_error_names_the_line_the_field_and_the_fix(refusal, field, start, end):
    message = refusal(f"- name: a\n  {field}\n")
    assert message.startswith(start)
    assert message.endswith(end)
    assert "marker" not in message


@pytest.mark.parametrize(
    ("field", "message"),
    [
        ("schedule: 0 25 * * *", "2: schedule: '0 25 * * *' is not a cron expression."),
        ("schedule: 0 2 30 2 *", "never comes"),
        ("schedule: daily", "Did you mean '@daily'?"),
        ("timezone: los angeles", "Did you mean 'America/Los_Angeles'?"),
        ("start_date: 31/01/2025", "2: start_date: must be a date, written like 2025-01-31."),
        ("timezone: ../etc", "2: timezone: '../etc' is not a timezone."),
        ("default: {}", "2: default: is not a known field. Did you mean 'defaults'?"),
        ("timeout: 1h", "It belongs in a test, or under `defaults`."),
        ("defaults: {timeout: 1x}", "2: timeout: '1x' has the unknown unit"),
        ("defaults: {tpu: {tier: x}}", "2: tpu.tier: 'x' is not a tier."),
    ],
)
def test_errors_outside_a_test_point_at_their_own_line(refusal, field, message):
    test = "{name: a, run: a, tpu: {accelerator: v6e-8, zones: us-east5-b}}"
    assert message in refusal(f"name: demo\n{field}\ntests:\n- {test}\n")


@pytest.mark.parametrize(
    ("tests", "message"),
    [
        ("- name: a\n- name: a", "7: name: two tests are called 'a'. The first is on line 6."),
        ("- name: a b.c", "6: name: 'a b.c' is not allowed here. Did you mean 'a-b.c'?"),
        ("- name: a\n- run: b", "7: name: is required."),
    ],
)
def test_names(refusal, tests, message):
    assert refusal(tests) == message


def test_python_takes_models_and_numbers(tmp_path):
    (tmp_path / "bench.py").touch()
    fields = {"tpu": TPU, "timeout": timedelta(hours=1), "setup_timeout": 90}
    test = make_test({**fields, "name": "a", "run": "a", "files": "bench.py"}, tmp_path)
    assert (test.tpu, test.timeout, test.setup_timeout) == ((TPU,), 3600, 90)
    assert test.files == (tmp_path / "bench.py",)
    assert make_lease(fields).tpu == (TPU,)
    assert make_suite({"name": "s", "tests": [test]}, tmp_path / "elsewhere").tests == (test,)


def test_python_gets_the_same_errors_without_lines(tmp_path):
    with pytest.raises(BadInput, match=r"^tpu\.zone: is not a known field\. Did you mean 'zones'"):
        make_lease({"tpu": {"accelerator": "v6e-8", "zone": "us-east5-b"}})
    with pytest.raises(BadInput, match=r"^matrix: makes several tests"):
        make_test({"name": "a", "run": "a", "tpu": TPU, "matrix": {"model": ["a"]}}, tmp_path)
