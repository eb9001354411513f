"""TPUs that a pinned release deleted or watched, under today's commands."""

import pytest

from tests.release import cloud
from tests.release.leases import held


def test_recreate_brings_a_deleted_tpu_back(release, emulator, tpuflow):
    release.restore_home("deleted")
    tpuflow("recreate", "mine", "--yes")
    [then], [now] = release.json("deleted/cloud.json")["nodes"], cloud.read(emulator)["nodes"]
    for field in ("acceleratorType", "runtimeVersion", "description", "labels", "networkConfig"):
        assert now[field] == then[field]
    assert now["metadata"]["colour"] == "red"


# A babysitter takes ten seconds to trust a job's end, so each of these runs in one form only.
@pytest.mark.parametrize("release", ["with_unknown_fields"], indirect=True)
def test_a_watch_resumes_on_its_tpu_and_sees_the_job_through(release, emulator, tpuflow):
    release.restore_cloud(emulator, release.json("airflow/cloud.json"))
    release.restore_home("airflow")
    assert "The job has finished." in tpuflow("babysit", "train")
    assert "train" in held(emulator)
    assert not emulator.control.calls("Delete*")


@pytest.mark.parametrize("release", ["as_written"], indirect=True)
def test_a_watch_makes_its_vanished_tpu_again_from_the_saved_spec(release, emulator, tpuflow):
    release.restore_home("airflow")
    assert "The job has finished." in tpuflow("babysit", "train")
    [node] = cloud.read(emulator)["nodes"]
    assert (node["acceleratorType"], node["metadata"]["colour"]) == ("v6e-1", "red")
