"""The suites of the guides that need vLLM or a remote repository, which are only loaded."""

import pytest

from tests.docs.manual import blocks
from tpuflow.suites import load_suite

SUITES = [
    *blocks("docs/guides/vllm.md", "yaml"),
    *blocks("docs/guides/find-what-got-slower.md", "yaml")[1:],
]


@pytest.mark.parametrize("text", SUITES, ids=lambda text: text.split()[1])
def test_the_suite_loads(tmp_path, text):
    (path := tmp_path / "suite.yaml").write_text(text)
    assert load_suite(path).tests
