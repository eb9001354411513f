"""The manual's examples, run as typed against an emulator."""

import re
import subprocess
import sys

import pytest

from tests.docs.manual import PAGES, blocks, commands
from tpuflow.demo.airflow import outside_environment

pytestmark = [pytest.mark.real_clock, pytest.mark.xdist_group("examples")]

BENCH = """import os, pathlib
line = '{"metrics": {"step_ms": 41}}'
pathlib.Path(os.environ["TPUFLOW_OUTPUT"], "metrics.jsonl").write_text(line)
"""
# Snippets that show only an operator are given a DAG, and a test to follow.
PARSE = """
import pathlib, runpy, sys
from unittest.mock import Mock
from airflow.sdk import DAG
from tpuflow import TpuTest

sys.modules["airflow.providers.slack.notifications.slack"] = Mock()
for path in sorted(pathlib.Path().glob("example_*.py")):
    with DAG(path.stem):
        TpuTest("t", tpu={"accelerator": "v6e-1", "zones": "us-east5-b"}, run="true")
        runpy.run_path(str(path))
"""


def test_the_readmes_suite_passes(shell, tmp_path):
    (tmp_path / "suite.yaml").write_text(blocks("README.md", "yaml")[0])
    (tmp_path / "bench.py").write_text(BENCH)
    assert re.search(r"step_ms\W+41", shell("tpuflow run suite.yaml"))


def test_the_doctor_the_babysitter_and_the_sweeper_leave_an_existing_tpu(shell, cloud, tmp_path):
    (tmp_path / "train.py").write_text("import sys; print(sys.argv)")
    shell("tpuflow create my-tpu -a v6e-1 -z us-east5-b")
    shell(commands("docs/reference/doctor.md", "tpuflow doctor --zone"))
    babysat = shell(commands("docs/reference/babysitter.md", "tpuflow babysit my-tpu --"))
    assert "'gs://runs/my-tpu'" in babysat
    assert "my-tpu" in shell(commands("docs/reference/sweeper.md", "tpuflow sweep"))
    assert [node["name"] for node in cloud.control.state()["nodes"]] == ["my-tpu"]


def test_the_fleet_comes_up_works_and_goes(shell, cloud, tmp_path):
    """Each group is cut down to one host, and the selection with it."""
    (whole,), (python,) = (
        blocks("docs/reference/fleet.md", "yaml"),
        blocks("docs/reference/fleet.md", "python"),
    )
    (tmp_path / "crawl.yaml").write_text(whole)
    assert "tpu-host-064..129: would create" in shell("tpuflow fleet up crawl.yaml --dry-run")
    (tmp_path / "crawl.yaml").write_text(re.sub(r"range: (\d+)-\d+", r"range: \1-\1", whole))
    (tmp_path / "crawl.py").write_text("import sys; print('crawled', sys.argv[2])")
    (tmp_path / "example.py").write_text(python.replace("count=64", "count=1"))
    up, *work, down = commands("docs/reference/fleet.md", "tpuflow fleet").splitlines()
    shell(f"{up}\ntpuflow fleet copy crawl.yaml crawl.py crawl.py")
    assert "crawled 64" in shell("\n".join(work).replace("3,7,10-19", "0,64"))
    assert shell("python example.py") == ""
    shell(f"{down} --yes")
    assert not any(cloud.control.state().values())


@pytest.mark.airflow
def test_the_dags_and_operators_parse(tmp_path):
    examples = [code for page in PAGES for code in blocks(page, "python")]
    examples = [code for code in examples if re.search(r"DAG\(|Operator\(", code)]
    (tmp_path / "train.sh").touch()
    for number, code in enumerate(examples):
        (tmp_path / f"example_{number}.py").write_text(code)
    env = {**outside_environment(), "AIRFLOW_HOME": str(tmp_path)}
    assert examples
    subprocess.run([sys.executable, "-c", PARSE], cwd=tmp_path, env=env, check=True)
