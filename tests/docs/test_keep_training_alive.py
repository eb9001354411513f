"""The babysitter's guide, run as typed against an emulator."""

import pytest

from tests.docs.manual import blocks, commands

pytestmark = [pytest.mark.real_clock, pytest.mark.xdist_group("examples")]

PAGE = "docs/guides/keep-training-alive.md"
# The job takes a minute, so this ends it early, as the guide's last step does.
TWO_TERMINALS = """
{create}
{babysit} > babysitter.log 2>&1 &
shown() {{ until grep -q "$1" babysitter.log; do kill -0 $!; sleep 0.1; done; }}
shown 'attempt 1, checkpoints'
{preempt}
shown 'attempt 2, checkpoints'
{delete} --yes
wait $!
"""


def test_the_job_survives_a_preemption_and_ends_with_its_tpu(shell, cloud, tmp_path):
    (tmp_path / "train.py").write_text(*blocks(PAGE, "python"))
    create, babysit, preempt, _, delete = commands(PAGE, "tpuflow ").splitlines()
    shell(TWO_TERMINALS.format(create=create, babysit=babysit, preempt=preempt, delete=delete))
    log = (tmp_path / "babysitter.log").read_text()
    assert "[w0] attempt 2, checkpoints in gs://my-bucket/my-tpu" in log
    assert not any(cloud.control.state().values())
