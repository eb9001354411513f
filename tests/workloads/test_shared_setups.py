"""Which variables make two setups differ."""

import pytest

from tpuflow.core.builds import Build
from tpuflow.suites import make_test
from tpuflow.workloads.sharing import share_setups

TPU = {"accelerator": "v6e-1", "zones": "us-east5-b"}


@pytest.mark.parametrize(
    ("variable", "fields", "is_shared"),
    [
        ("MODEL", {"setup": "pip install jax"}, True),
        ("MODEL", {"setup": "pip install jax", "files": "job.sh"}, True),
        ("MODEL", {"setup": "pip install jax", "source": "repo"}, True),
        ("MODEL", {"setup": "fetch ${MODEL}"}, False),
        ("MODEL", {"setup": "bash job.sh", "files": "job.sh"}, False),
        ("MODEL", {"setup": "make", "files": "Makefile"}, False),
        ("MODEL", {"setup": "bash scripts/prepare.sh", "files": "scripts"}, False),
        ("MODEL", {"setup": "bash src/prepare.sh", "source": "repo"}, False),
        ("PIP_INDEX_URL", {"setup": "pip install jax"}, False),
    ],
)
def test_a_setup_is_shared_only_if_it_cannot_see_what_differs(
    tmp_path, variable, fields, is_shared
):
    (tmp_path / "scripts").mkdir()
    for name in ("job.sh", "Makefile"):
        (tmp_path / name).write_text("echo $MODEL")
    fields = {"name": "t", "tpu": TPU, "run": "bash job.sh $MODEL", **fields}
    tests = [make_test(fields | {"env": {variable: value}}, tmp_path) for value in "ab"]
    first, second = share_setups([(test, Build()) for test in tests])
    assert (bool(first.key), first.key) == (is_shared, second.key)
    assert first.withheld == ({variable} if is_shared else set())
