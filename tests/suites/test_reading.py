import codecs
import subprocess
import sys

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tpuflow.core.errors import BadInput
from tpuflow.suites import load_suite, reading

CLEAN = """\
name: demo
tests:
  - name: a
    tpu: {accelerator: v5litepod-16, zones: [us-east5-b]}
    timeout: 90m
    run: |
      echo é
      docker ps --format '{{.ID}}'
"""


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-le"),
        CLEAN.encode("utf-16-be"),
        CLEAN.encode("utf-32"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        f"---\n{CLEAN}---\n",
        CLEAN.replace("v5litepod-16", "V5E-16").replace("[us-east5-b]", "US-EAST5-B"),
        CLEAN.replace("90m", "1h30m"),
        CLEAN.replace("90m", "1.5h"),
    ],
    ids=range(12),
)
def test_files_as_people_save_them_read_like_clean_ones(load, saved):
    suite = load(saved)
    assert suite == load(CLEAN)
    assert suite.tests[0].run == ("echo é\ndocker ps --format '{{.ID}}'\n",)


@pytest.mark.parametrize("loader", [reading._LOADER, yaml.BaseLoader])
def test_values_stay_as_typed_with_or_without_libyaml(load, monkeypatch, loader):
    monkeypatch.setattr(reading, "_LOADER", loader)
    typed = ["3.10", "010", "no", "True", "null", "~", "1e3", "12:30", "2026-01-02", "0x1F", ""]
    lines = "".join(f"    V{index}: {value}\n" for index, value in enumerate(typed))
    [test] = load(f"- name: 010\n  timeout: ~\n  env:\n{lines}    NO: $(x)\n").tests
    assert (test.name, test.timeout, list(test.env.values())) == ("010", None, [*typed, "$(x)"])


def test_anchors_and_merge_keys(load):
    suite = load("""
        name: demo
        x-base: &base {tpu: {accelerator: v6e-8, zones: us-east5-b}, run: a, timeout: 1m}
        x-slow: &slow {timeout: 2m, run: b}
        tests:
          - {run: own, <<: [*slow, *base], name: one}
    """)
    assert (suite.tests[0].run, suite.tests[0].timeout) == (("own",), 120)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "1: is not a suite"),
        ("- name: a\n  run: a\n  run: b", "8: run: is given twice, first on line 7."),
        ("- name: a\n\trun: a\n", "7: is not valid YAML"),
        ("```yaml\nname: a\n```", "1: is a Markdown fence."),
        ("name:\xa0a\ntests: []", "1: has a no-break space"),
        ("- name: a\n  run: echo a: b\n", "7: is not valid YAML"),
        ("- name: a\n  run: 'open\n  timeout: 1m\n", "7: is not valid YAML"),
        ("- name: a\n  run: ! grep x log", "7: YAML reads '!' as a tag."),
        ("- name: a\n  run: !!python/name:os.getcwd", "7: YAML reads"),
        ("- name: a\n  run: {{ ds }}", "7: a key must be text."),
        ("- name: a\n  run: \x1b[0m", "7: holds the control character U+001B"),
        ("- &test {name: a}\n- *tset", "7: no anchor &tset comes before this. Did you mean"),
        ("- &self {name: a, env: *self}", "6: no anchor &self"),
        ("- {name: a, <<: text}", "6: <<: takes a map"),
        ("- name: a\n---\nname: b", "7: starts a second document."),
        (b"name: a\n# \x81\n", "2: is not UTF-8"),
    ],
)
def test_broken_yaml_is_refused_with_its_line(refusal, text, message):
    assert refusal(text).startswith(message)


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(35))
TOWER = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(2000))
AXES = ", ".join(f"env.V{n}: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]" for n in range(4))
WIDE = ", ".join(f"W{n}: x" for n in range(1000))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param(b"#" * (2**20 + 1), "over the limit of 1 MB", id="size"),
        pytest.param(BOMB, "aliases expand to over 1,000,000", id="aliases"),
        pytest.param(TOWER, "nested more than 40", id="depth by aliases"),
        pytest.param("[" * 100, "nested more than 40", id="depth"),
        pytest.param("[" * 500_000, "nest", id="depth that libyaml may refuse first"),
        pytest.param(f"- name: a\n- {{name: b, matrix: {{{AXES}}}}}", "10,000 tests", id="tests"),
        pytest.param(f"- {{name: a, env: {{{WIDE}}}, matrix: {{{AXES}}}}}", "values", id="values"),
    ],
)
def test_limits(refusal, text, message):
    assert message in refusal(text)


def test_a_missing_file_suggests_its_neighbour(tmp_path):
    (tmp_path / "nightly.yaml").touch()
    with pytest.raises(BadInput, match=r"No such file.*Did you mean 'nightly\.yaml'"):
        load_suite(tmp_path / "nightly.yml")


WORDS = "name tpu zones existing env matrix vllm loads model image tag run metrics secrets files"
KEYS = st.sampled_from([*WORDS.split(), "accelerator", "tpu.zones", "vllm.loads.rate", "<<", "."])
VALUES = st.recursive(
    st.sampled_from(["a", "", "v6e-1", None, 1]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)


@given(st.dictionaries(KEYS, VALUES, max_size=3), st.dictionaries(KEYS, VALUES, max_size=3))
def test_any_shape_loads_or_is_refused_with_a_line(load, defaults, test):
    good = {"tpu": {"accelerator": "v6e-1", "zones": "us-east5-b"}, "run": "a", "name": "a"}
    try:
        outcome = load(yaml.dump({"name": "s", "defaults": good | defaults, "tests": [test]})).name
    except BadInput as error:
        outcome = str(error).split(":")[1]
    assert outcome == "s" or outcome.isdigit()


@pytest.mark.real_clock
def test_parsing_imports_no_cloud_ssh_or_http_library():
    code = "import sys, tpuflow.suites.overrides, tpuflow.workloads; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy = {"airflow", "google.cloud.tpu", "google.auth", "grpc", "asyncssh", "httpx", "aiohttp"}
    assert not {*heavy, "requests", "http.client", "sqlalchemy"}.intersection(loaded)
