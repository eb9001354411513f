"""Valid files, damaged by one character: each is refused with a line, or keeps every key.

The keys are counted in the text with a regular expression, and not by a YAML parser.
"""

import re
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tpuflow.core.errors import BadInput
from tpuflow.suites import load_suite
from tpuflow.tools.fleet.file import load_fleet

# No value holds a colon, and no key is replaced by another, so each must reach the specs.
FLOW_SUITE = """\
name: s
tags: [a, b]
defaults:
  tpu: {accelerator: v6e-4, zones: us-east5-b, tier: spot, labels: {team: ml}}
tests:
  - {name: a, run: echo ab, env: {A: xy, B: 1000}, timeout: 5m, quarantined: true,
     stall: {timeout: 1m, startup: 2m}, metrics: {ms: {better: lower, min: 10, max: 50}},
     reports: [{format: lm-eval, path: r, dimensions: {k: vw, n: 12}}]}
"""
BLOCK_SUITE = """\
name: s
max_tpus: 2
tests:
  - name: a
    tpu:
      - accelerator: v6e-4
        zones: [us-east5-b]
        disks:
          - source: data
    image:
      tag: nightly
    vllm:
      model: m
      loads:
        - prompts: 10
        - {rate: 25, concurrency: 16}
    setup: |
      true
    secrets:
      T: {variable: tk}
    metrics:
      ms:
        max: 50
    env:
      A: xy
"""
MATRIX_SUITE = """\
name: s
tests:
  - name: a
    run: x
    matrix:
      - {tpu: {accelerator: v6e-4, zones: us-east5-b}, tpu.tier: spot, env.A: xy, timeout: 5m}
"""
FLEET = """\
name: f
env: {A: xy, B: 12}
secrets: {T: {variable: tk}}
groups:
  - {name: t, range: 0-11, zone: us-east5-b, digits: 2, tpu: {accelerator: v6e-8, tier: spot}}
  - name: w
    range: 0
    zone: us-east5-b
    vm: {machine_type: n2, disk_gb: 100, tier: spot, metadata: {k: vw}}
"""
SAMPLES = pytest.mark.parametrize(
    ("text", "loader"),
    [
        pytest.param(FLOW_SUITE, load_suite, id="flow"),
        pytest.param(BLOCK_SUITE, load_suite, id="block"),
        pytest.param(MATRIX_SUITE, load_suite, id="matrix"),
        pytest.param(FLEET, load_fleet, id="fleet"),
    ],
)


def damages(text):
    for at, character in enumerate(text):
        yield from (text[:at] + extra + text[at:] for extra in " ,")
        if character in " ,":
            yield text[:at] + text[at + 1 :]


def typed_keys(text):
    """A dotted path counts as its last part."""
    keys = Counter(re.findall(r"(\w+) *:", text))
    return keys - Counter(["defaults", "matrix"])


def loaded_keys(value):
    if isinstance(value, dict):
        return sum(map(loaded_keys, value.values()), Counter(re.findall(r"\w+", " ".join(value))))
    return sum(map(loaded_keys, value), Counter()) if isinstance(value, tuple) else Counter()


def entries_without_a_colon(text):
    """In braces, what stands between two commas, or a comma and the end, is a key too."""
    outside_lists = re.sub(r"\[[^\[\]{}]*\]", "", text)
    braces = re.findall(r"\{[^{}]*\}", outside_lists)
    return re.findall(r", *(\w[^:,{}]*)(?=[,}])", " ".join(braces))


def check(text, loader, path):
    """Return whether the file loaded."""
    path.write_text(text)
    try:
        spec = loader(path)
    except BadInput as error:
        line = str(error).removeprefix(f"{path}:").partition(":")[0]
        spec = None
    if spec is None:
        assert line.isdigit(), text
        return False
    assert not typed_keys(text) - loaded_keys(spec.model_dump(exclude_unset=True)), text
    assert not entries_without_a_colon(text), text
    return True


@SAMPLES
def test_no_key_is_dropped_by_any_one_space_or_comma(tmp_path, text, loader):
    assert check(text, loader, tmp_path / "f.yaml")
    loaded = [check(damaged, loader, tmp_path / "f.yaml") for damaged in set(damages(text))]
    assert set(loaded) == {True, False}


@SAMPLES
@given(data=st.data())
def test_no_key_is_dropped_however_the_file_was_laid_out(tmp_path, text, loader, data):
    indent = data.draw(st.sampled_from(["", "  "]), "more indent")
    comma = data.draw(st.sampled_from([", ", ",", " , "]), "comma")
    text = re.sub(r"(?m)^(?= )", indent, text).replace(", ", comma)
    check(data.draw(st.sampled_from(list(damages(text)))), loader, tmp_path / "f.yaml")
