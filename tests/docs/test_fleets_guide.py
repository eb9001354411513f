"""The fleets' guide, run as typed against an emulator."""

import pytest

from tests.docs.manual import blocks, commands

pytestmark = [pytest.mark.real_clock, pytest.mark.xdist_group("examples")]

PAGE = "docs/guides/fleets.md"


def test_every_step_prints_what_the_guide_shows(shell, cloud, tmp_path):
    (tmp_path / "crawl.yaml").write_text(*blocks(PAGE, "yaml"))
    (tmp_path / "crawl.py").write_text(*blocks(PAGE, "python"))
    *work, status, up, down = commands(PAGE, "tpuflow ").splitlines()
    printed = shell("\n".join(work))
    cloud.control.preempt("tpu-host-002")
    printed += shell(f"{status}\n{up}\n{down} --yes")
    assert set("".join(blocks(PAGE, "text")).splitlines()) <= set(printed.splitlines())
    assert (tmp_path / "results/tpu-host-002/out/shard.txt").read_text() == "crawled shard 2\n"
    assert not any(cloud.control.state().values())
