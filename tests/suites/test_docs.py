import json
import re
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

from tpuflow.suites.schema import REFERENCE_MARK, field_reference, suite_schema

ROOT = Path(__file__).parents[2]
PAGES = "".join((ROOT / "docs/reference" / page).read_text() for page in ("suites.md", "vllm.md"))
EXAMPLES = re.findall(r"```yaml\n(.*?)```", PAGES, re.DOTALL)
STALE = "Run `python -m tpuflow.suites.schema docs`."


@pytest.fixture(scope="module")
def editor():
    return Draft202012Validator(suite_schema())


def test_the_schema_and_the_reference_match_the_models():
    assert json.loads((ROOT / "docs/suite.schema.json").read_text()) == suite_schema(), STALE
    page = (ROOT / "docs/reference/suites.md").read_text()
    assert page.partition(REFERENCE_MARK)[2].strip() == field_reference().strip(), STALE
    Draft202012Validator.check_schema(suite_schema())


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda text: text.split()[1])
def test_examples_load_and_fit_the_schema(load, editor, tmp_path, example):
    (tmp_path / "bench.py").touch()
    editor.validate(yaml.safe_load(example))
    names = {test.name for test in load(example).tests}
    promised = re.findall(r"[\w-]+", " ".join(re.findall(r"- name: \w+ +# (.*)", example)))
    assert names >= set(promised)


def test_shipped_suites_fit_the_schema(editor):
    files = ROOT.glob("include/suites/*.yaml")
    assert [
        file.name for file in files if not editor.is_valid(yaml.safe_load(file.read_text()))
    ] == []


@pytest.mark.parametrize(
    "test", [{"timout": "1m"}, {"timeout": 30}, {"tpu": {"tier": "cheap"}}, {"env": ["A=1"]}]
)
def test_the_schema_catches_mistakes(editor, test):
    assert not editor.is_valid({"name": "s", "tests": [{"name": "a", **test}]})
