import asyncio
import io
import json
import subprocess
import sys

import pytest

from tests.fleet.helpers import (
    OTHER_ZONE,
    PROJECT,
    ZONE,
    eventually,
    home,
    machines,
    node_path,
    outputs,
    rest,
    statuses,
    strangers_node,
    tpus,
    vms,
)
from tpuflow import Fleet
from tpuflow.core.errors import BadInput
from tpuflow.engine.services import Pace
from tpuflow.settings import Settings
from tpuflow.tools.leasing import NOT_OURS

COMPUTE = f"compute/v1/projects/{PROJECT}"
CHANGES = ("Create*", "Delete*", "Insert*", "Update*", "Set*")


def changes(control):
    return [call["resource"] for method in CHANGES for call in control.calls(method)]


def test_up_makes_and_sets_up_only_what_is_missing_or_preempted(control, make_fleet):
    fleet = make_fleet(tpus(tier="spot"), vms(tier="spot"), setup="echo {index} >> setups")
    assert set(statuses(fleet.up()).values()) == {"created, and set up"}
    assert not any("tpuflow-expires" in each["labels"] for each in machines(control).values())

    control.preempt("t-001")
    control.preempt("w-000")
    eventually(lambda: "w-000" not in machines(control))
    assert statuses(fleet.status()) == {"t-000": "READY", "t-001": "PREEMPTED", "w-000": "missing"}
    assert statuses(fleet.up()) == {
        "t-000": "up already",
        "t-001": "replaced, and set up",
        "w-000": "created, and set up",
    }
    assert outputs(fleet.run("cat setups")) == ["0\n", "1\n", "0\n"]

    assert set(statuses(fleet.down()).values()) == {"deleted"}
    assert machines(control) == {}
    assert set(statuses(fleet.down()).values()) == {"gone already"}


def test_a_failed_setup_is_shown_and_repeated_by_the_next_up(control, make_fleet):
    fleet = make_fleet(tpus("0"), setup=["cat needed", "touch finished"])
    (result,) = fleet.up().failures
    assert (result.status, "needed" in result.output) == ("created, but setup: exit 1", True)
    assert not (home(control, "t-000") / "finished").exists()

    (home(control, "t-000") / "needed").touch()
    assert statuses(fleet.up()) == {"t-000": "up already, and set up"}
    assert (home(control, "t-000") / "finished").exists()


def test_a_vm_is_made_as_described(control, make_fleet):
    vm = vms(image="debian-cloud/debian-12", disk_gb=200, scopes=["storage-rw"], external_ips=False)
    make_fleet(vm).up().check()
    made = rest("GET", f"{COMPUTE}/zones/{ZONE}/instances/w-000")
    assert made["machineType"].endswith("/e2-small")
    assert control.requests("InsertInstance")[0]["body"]["disks"][0]["initializeParams"] == {
        "sourceImage": "projects/debian-cloud/global/images/family/debian-12",
        "diskSizeGb": "200",
    }
    scopes = made["serviceAccounts"][0]["scopes"]
    assert scopes == ["https://www.googleapis.com/auth/devstorage.read_write"]
    assert "accessConfigs" not in made["networkInterfaces"][0]


def test_a_namesake_is_never_touched_unless_the_file_adopts_it(control, make_fleet):
    strangers_node(control, "t-000")
    fleet, before = make_fleet(tpus("0")), changes(control)
    for report in (fleet.up(), fleet.run("true"), fleet.down()):
        assert (report.ok, statuses(report)) == (False, {"t-000": NOT_OURS})
    assert changes(control) == before

    adopting = make_fleet(tpus("0"), adopt=True)
    assert outputs(adopting.run("echo in")) == ["in\n"]
    assert statuses(adopting.down()) == {"t-000": "deleted"}


def test_another_fleets_host_is_not_adopted(control, make_fleet):
    make_fleet(tpus("0"), name="theirs").up().check()
    assert statuses(make_fleet(tpus("0"), adopt=True).down()) == {"t-000": NOT_OURS}


def test_a_namesake_behind_a_stale_listing_survives_down(control, make_fleet):
    fleet = make_fleet(tpus("0"))
    fleet.up().check()
    control.stale()
    rest("DELETE", node_path("t-000"))
    eventually(lambda: not machines(control))
    strangers_node(control, "t-000")
    assert statuses(fleet.down()) == {"t-000": NOT_OURS}
    assert machines(control)["t-000"]["state"] == "READY"


def test_hosts_dropped_from_the_file_are_named_but_not_deleted(control, make_fleet):
    make_fleet(tpus("0"), tpus("1", OTHER_ZONE), vms()).up().check()
    shrunk = make_fleet(tpus("0"))
    for report in (shrunk.status(), shrunk.down()):
        named = [note.status.partition(" is")[0] for note in report.notes]
        assert (report.ok, named) == (False, [f"t-001 in {OTHER_ZONE}", f"w-000 in {ZONE}"])
    assert sorted(machines(control)) == ["t-001", "w-000"]


def test_a_stopped_host_keeps_its_disk(control, make_fleet):
    fleet = make_fleet(tpus("0"))
    fleet.up().check()
    rest("POST", node_path("t-000:stop"), json={})
    assert "it is stopped" in fleet.up().failures[0].status
    assert control.calls("Delete*") == []


def test_a_zone_that_cannot_be_read_is_unknown_and_untouched(control, cli, fleet_file):
    file = fleet_file(tpus("0"), tpus("1", OTHER_ZONE))
    cli("fleet", "up", file)
    control.unreachable(OTHER_ZONE)
    control.preempt("t-001")
    states = json.loads(cli("fleet", "status", file, "--json", code=1).out)
    assert [each["status"].partition(":")[0] for each in states] == ["READY", "unknown"]
    cli("fleet", "up", file, code=1)
    assert "FAILED t-001: unknown" in cli("fleet", "down", file, "--yes", code=1).out
    assert {name: each["state"] for name, each in machines(control).items()} == {
        "t-001": "PREEMPTED"
    }


def test_a_stockout_fails_its_own_hosts_and_leaves_no_request(control, make_fleet):
    control.stockout(OTHER_ZONE)
    unlucky = tpus("1", OTHER_ZONE), tpus("2", OTHER_ZONE, provisioning="queued")
    report = make_fleet(tpus("0"), *unlucky, vms("0", OTHER_ZONE)).up()
    assert [result.name for result in report.failures] == ["t-001", "t-002", "w-000"]
    assert all(OTHER_ZONE in result.status for result in report.failures)
    assert (list(machines(control)), control.state()["queued_resources"]) == (["t-000"], [])


def test_lost_replies_and_rate_limits_are_ridden_out(control, make_fleet):
    control.fail("CreateNode", 504, times=1, after_effect=True)
    control.fail("InsertInstance", 429, times=2)
    control.fail("ListNodes", 503, times=2)
    control.fail("Delete*", 503, times=2)
    fleet = make_fleet(tpus("0"), vms())
    assert set(statuses(fleet.up()).values()) == {"created"}
    assert len(control.history()) == 1
    fleet.down().check()
    assert machines(control) == {}


def test_a_request_that_is_still_queued_is_reported_and_cancelled_by_down(control, make_fleet):
    control.stockout(ZONE, mode="wait")
    fleet = make_fleet(tpus("0", provisioning="queued"))
    while not control.state()["queued_resources"]:
        assert "or `down` to cancel it" in fleet.up(timeout="0.5s").failures[0].status
    assert fleet.standing == {"t-000"}
    fleet.down().check()
    assert (control.state()["queued_resources"], fleet.standing) == ([], set())


def test_down_catches_a_create_call_that_got_no_answer_and_takes_effect_late(control, fleet_file):
    file = fleet_file(tpus("0"))
    fleet = Fleet(file)
    control.fail("CreateNode", 504)
    while not control.calls("CreateNode"):
        assert not fleet.up(timeout="0.5s").ok
    control.heal()
    reads = len(control.calls("GetNode"))
    down = subprocess.Popen([sys.executable, "-m", "tpuflow", "fleet", "down", file, "--yes"])
    try:
        eventually(lambda: len(control.calls("GetNode")) > reads + 2)
        labels = fleet.spec.owner(Settings.load().with_identity().deployment).labels(0, 0, None)
        spec = {"acceleratorType": "v6e-8", "runtimeVersion": "any", "labels": labels}
        rest("POST", node_path("t-000").replace("/t-000", "?nodeId=t-000"), json=spec)
        eventually(lambda: control.calls("DeleteNode") and not machines(control))
    finally:
        down.kill()  # It would wait out the minute.
        down.wait()


def test_a_refused_delete_is_reported_at_once_with_its_cause(control, make_fleet):
    fleet = make_fleet(tpus("0"))
    fleet.up().check()
    control.fail("DeleteNode", 403, message="Permission 'tpu.nodes.delete' denied")
    assert statuses(fleet.down()) == {"t-000": "Permission 'tpu.nodes.delete' denied"}
    assert (len(control.calls("DeleteNode")), fleet.standing) == (1, {"t-000"})


def test_running_on_hosts_that_let_us_in_reads_no_host_by_itself(control, make_fleet):
    fleet = make_fleet(tpus("0-1"))
    fleet.up().check()
    before = len(control.calls("GetNode"))
    fleet.run("true").check()
    assert len(control.calls("GetNode")) == before


async def test_calls_beyond_the_rate_wait_for_the_window():
    pace = Pace(2, window=3600)
    turns = [asyncio.create_task(pace.turn()) for _ in range(3)]
    await asyncio.wait(turns[:2])
    assert not turns.pop().done()

    brief = Pace(1, window=0.01)
    await asyncio.wait_for(asyncio.gather(brief.turn(), brief.turn()), 60)


def test_the_firewall_rule_covers_only_the_fleet_and_goes_with_it(control, make_fleet):
    def rules():
        return rest("GET", f"{COMPUTE}/global/firewalls").get("items", [])

    fleet = make_fleet(tpus())
    with pytest.raises(BadInput, match="source range"):
        fleet.up(allow_ssh_from="everyone")
    fleet.up().check()
    assert rules() == []
    for _ in range(2):
        fleet.up(allow_ssh_from="203.0.113.0/24").check()
    (rule,) = rules()
    assert rule["sourceRanges"] == ["203.0.113.0/24"]
    assert rule["targetTags"] == rest("GET", node_path("t-000"))["tags"]

    rest("POST", f"{COMPUTE}/global/firewalls", json={"name": "theirs"})
    fleet.select(only=[0]).down().check()
    assert len(rules()) == 2
    fleet.down().check()
    assert [rule["name"] for rule in rules()] == ["theirs"]


def test_nothing_is_changed_by_a_dry_run_or_without_confirmation(
    control, cli, fleet_file, monkeypatch
):
    file = fleet_file(tpus())
    cli("fleet", "up", file, "--count", 1)
    before = changes(control)
    plan = cli("fleet", "up", file, "--dry-run", "--allow-ssh-from", "10.0.0.0/8").out
    assert f"t-001: would create on-demand v6e-8 in {ZONE}" in plan
    assert "t-000: would delete" in cli("fleet", "down", file, "--dry-run").out
    assert "touch 1" in cli("fleet", "run", file, "touch {index}", "--dry-run").out
    monkeypatch.setattr("sys.stdin", io.StringIO())
    assert "Pass --yes" in cli("fleet", "down", file, code=2).err
    assert changes(control) == before
    assert not (home(control, "t-000") / "0").exists()
