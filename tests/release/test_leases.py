"""A lease that a pinned release began is finished by today's code."""

import pytest

from tests.release.leases import finish, held, opened
from tests.release.recording import DAY


def resume(release, emulator, stage):
    release.restore_cloud(emulator, release.json(f"leases/{stage}.json")["cloud"])
    return opened(release.edit(release.json(f"leases/{stage}.json")))


@pytest.mark.parametrize("stage", ["queued", "set_up", "running", "preempted"])
async def test_a_lease_passes_on_the_tpu_that_it_had_and_gives_it_back(release, emulator, stage):
    plan, journal = resume(release, emulator, stage)
    result = await finish(plan, journal)
    assert (result.outcome, result.to_json()["metrics"]) == ("passed", {"speed": 100})
    assert (held(emulator), len(emulator.control.history())) == ([], 1)
    assert not emulator.control.calls("UpdateNode"), "the lease's SSH key has changed"


async def test_a_borrowed_tpu_is_used_and_left_in_place(release, emulator):
    result = await finish(*resume(release, emulator, "borrowed"))
    assert (result.outcome, held(emulator)) == ("passed", ["theirs"])
    [node] = emulator.control.state()["nodes"]
    assert "tpuflow:" not in node["metadata"].get("ssh-keys", "")


async def test_a_cancelled_lease_gives_its_tpu_back(release, emulator):
    result = await finish(*resume(release, emulator, "running"), cancel=True)
    assert (result.outcome, result.leaked, held(emulator)) == ("cancelled", False, [])


@pytest.mark.parametrize("release", ["as_written"], indirect=True)
@pytest.mark.parametrize(("age", "is_kept"), [(0, True), (DAY, False)])
def test_labels_alone_tell_the_sweeper_when_a_tpu_has_expired(
    release, emulator, tpuflow, age, is_kept
):
    release.age = age
    plan, _ = resume(release, emulator, "running")
    assert plan.name in tpuflow("list")
    tpuflow("sweep", "--yes")
    assert bool(held(emulator)) is is_kept
