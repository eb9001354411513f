"""Each assumption holds of a sound TPU, and fails to hold when just its own evidence is changed."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from tpuflow.backends.cloud import TPU_BACKENDS
from tpuflow.backends.deletes import DeleteReply
from tpuflow.cloud.faults import CloudError
from tpuflow.core import journal as j
from tpuflow.core.observation import ABSENT, Phase, Trouble, Worker
from tpuflow.core.outcomes import Fault, FaultKind, Outcome
from tpuflow.core.tpu import Tpu
from tpuflow.tools.doctor.assumptions import ASSUMPTIONS
from tpuflow.tools.doctor.evidence import DeleteCall, Evidence, Lookup, State
from tpuflow.tools.doctor.lookups import Lookups
from tpuflow.tools.doctor.worker_facts import Device, Limit, WorkerFacts

WORKERS = tuple(
    Worker(index=n, internal_ip=f"10.0.0.{n}", host_keys=(f"key-{n}",), node="n") for n in (0, 1)
)
CHIPS = [Device(path=f"/dev/vfio/{n}", mode="crw", is_chip=True, is_usable=True) for n in range(4)]
CLOSED = Device(path="/dev/vfio/vfio", mode="crw-------", is_chip=False, is_usable=False)
LOOKED_UP = ("listing", "node-names", "delete-again", "boot-disks")
REFUSAL = Fault(kind=FaultKind.WRONG_STATE, message="not supported when state is ACTIVE")
OUTAGE = Fault(kind=FaultKind.TRANSIENT, message="unavailable")


def sound(**tpu):
    (place,) = Tpu(accelerator="tpu7x-16", zones="us-central1-c", **tpu).places("p")
    events = (
        j.Requested(at=1, place=0, zone=place.zone, number=1),
        j.Accepted(at=2),
        j.Ready(at=5, uid="1", accelerator="tpu7x-16", workers=WORKERS),
        j.Connected(at=7, workers=WORKERS, boot_ids=("a", "b")),
        j.StepEnded(at=8, step="inspect", attempt=1, outcome=Outcome.PASSED),
        j.Removed(at=20),
        j.Released(at=20),
    )
    facts = {
        **{"system": "Ubuntu", "kernel": "6", "python": "3.10", "memory": 2**36},
        **{"memlock": Limit(soft=None, hard=None), "open_files": Limit(soft=10**5, hard=10**5)},
        **{"devices": CHIPS, "has_sudo": True, "programs": ["git", "apt-get", "systemctl"]},
        **{"has_apt_settings": True, "asked_for_number": True, "listed_peers": 2},
    }
    return Evidence(
        place,
        "doctor",
        journal=j.Journal(events=events),
        states=[
            State(0, Phase.ABSENT, "not found"),
            State(3, Phase.PROVISIONING, "STAGING"),
            State(5, Phase.READY, "READY"),
            State(11, Phase.DELETING, "DELETING"),
            State(20, Phase.ABSENT, "not found"),
        ],
        host_keys=[(6, WORKERS)],
        workers={n: WorkerFacts(**facts, number=n, peers={0: "ok"}) for n in (0, 1)},
        deletes=[DeleteCall(10, ABSENT, [DeleteReply("group", found=True)])],
        lookups=dict.fromkeys(LOOKED_UP, Lookup(True, "as assumed")),
    )


def judged(seen, verdict):
    results = (assumption.judge(seen) for assumption in ASSUMPTIONS)
    return {result.check: result for result in results if result.verdict == verdict}


def on_worker_1(**facts):
    return lambda seen: seen.workers.update({1: seen.workers[1].model_copy(update=facts)})


def setting(**fields):
    return lambda seen: vars(seen).update(fields)


def state(at, phase, detail):
    def change(seen):
        seen.states = sorted([*seen.states, State(at, phase, detail)], key=lambda each: each.at)

    return change


def event(added):
    return lambda seen: vars(seen).update(journal=seen.journal.with_event(added))


def delete_call(**fields):
    return lambda seen: seen.deletes.insert(0, replace(seen.deletes[0], **fields))


def lookup(name):
    return lambda seen: seen.lookups.update({name: Lookup(False, "otherwise")})


KEYLESS = tuple(worker.model_copy(update={"host_keys": ()}) for worker in WORKERS)
BREACHES = [
    ("states", state(4, Phase.UNKNOWN, "WARMING"), "did not expect the state WARMING"),
    ("states", state(4, Phase.UNSETTLED, "17"), "did not expect the state 17"),
    ("states", state(2.5, Phase.ABSENT, "not found"), "a read did not find it"),
    ("states", event(j.Relisted(at=6, workers=WORKERS)), "before all its workers"),
    ("host-keys", setting(host_keys=[(6, KEYLESS), (8, WORKERS)]), "no key for workers 0, 1"),
    ("host-keys", setting(host_keys=[(6, WORKERS[::-1])]), "showed another key"),
    ("host-keys", setting(troubles={(1, Trouble.WRONG_HOST_KEY)}), "worker 1 showed another"),
    ("worker-order", on_worker_1(number=0), "numbers are 0, 0"),
    ("worker-order", on_worker_1(number=None), "numbers are 0, none"),
    ("worker-order", setting(unnumbered_vms=2), "no agent-worker-number for 2"),
    ("peers", on_worker_1(listed_peers=0), "lists 0 of 2"),
    ("peers", on_worker_1(peers={0: "its name does not resolve"}), "worker 1 tried worker 0"),
    ("memlock", on_worker_1(memlock=Limit(soft=2**16, hard=None)), "0.0625 MiB on worker 1"),
    ("open-files", on_worker_1(open_files=Limit(soft=1024, hard=4096)), "ulimit -n 4096"),
    ("open-files", on_worker_1(open_files=Limit(soft=1024, hard=1024)), "sudo prlimit"),
    ("devices", on_worker_1(devices=[*CHIPS[:3], CLOSED]), "3 of 4 chips on worker 1"),
    ("devices", on_worker_1(devices=[*CHIPS, CLOSED]), "/dev/vfio/vfio (crw-------)"),
    ("sudo", on_worker_1(has_sudo=False), "failed on worker 1"),
    ("programs", on_worker_1(programs=["docker"]), "git is missing"),
    ("programs", on_worker_1(programs=["git", "apt-get"]), "Docker is missing"),
    ("apt", on_worker_1(has_apt_settings=False), "99tpuflow is missing"),
    ("delete", delete_call(refusal=REFUSAL), "wrong_state: not supported"),
    ("delete", delete_call(operation_errors=[REFUSAL]), "gone after 10s"),
    ("delete", state(12, Phase.LOST, "SUSPENDED"), "back to SUSPENDED"),
    ("delete", event(j.Leaked(at=30)), "not confirmed gone"),
    ("delete", setting(is_still_there=True), "not confirmed gone"),
    *((name, lookup(name), "otherwise") for name in LOOKED_UP),
]


def test_all_hold_of_a_sound_tpu_and_each_has_a_case_in_which_it_does_not():
    names = {assumption.name for assumption in ASSUMPTIONS}
    assert judged(sound(), "held").keys() == names == {name for name, _, _ in BREACHES}


@pytest.mark.parametrize(("name", "change", "said"), BREACHES)
def test_one_that_does_not_hold_warns_with_what_was_seen_and_what_it_means(name, change, said):
    change(seen := sound())
    (result,) = judged(seen, "did not hold").values()
    assert (result.check, result.status, bool(result.remedy)) == (name, "warning", True)
    assert said in str(result)


@pytest.mark.parametrize(
    "change", [delete_call(refusal=OUTAGE), state(4, Phase.UNKNOWN, "unknown (timed out)")]
)
def test_an_api_that_is_briefly_down_breaks_no_assumption(change):
    change(seen := sound())
    assert judged(seen, "did not hold") == {}


def test_the_cloud_may_refuse_to_repeat_a_delete_that_it_has_accepted():
    seen = sound()
    seen.deletes.append(DeleteCall(12, ABSENT, refusal=REFUSAL))
    assert "delete" in judged(seen, "held")


def test_nothing_holds_without_evidence():
    seen = sound()
    assert len(judged(Evidence(seen.place, seen.name), "not checked")) == len(ASSUMPTIONS)
    del seen.workers[1]
    unchecked = judged(seen, "not checked")
    assert {"worker-order", "memlock", "devices", "sudo"} <= unchecked.keys()
    assert "no answer on worker 1" in unchecked["memlock"].detail


def lookups_of(seen, **cloud):
    return Lookups(SimpleNamespace(cloud=SimpleNamespace(**cloud)), seen)


@pytest.mark.parametrize(
    ("answer", "is_as_assumed"),
    [(False, True), (True, False), (REFUSAL, False), (OUTAGE, None)],
)
async def test_a_second_delete_must_find_nothing(answer, is_as_assumed):
    async def remove(*_):
        if isinstance(answer, Fault):
            raise CloudError(answer)
        return [DeleteReply("node", found=answer)]

    seen, backend = sound(), SimpleNamespace(remove=remove)
    await lookups_of(seen, backend=lambda _: backend).once_it_is_gone()
    assert seen.lookups["delete-again"].is_as_assumed is is_as_assumed


@pytest.mark.parametrize(("label", "is_as_assumed"), [("n", True), ("n.internal", False)])
async def test_a_nodes_label_must_be_its_name(label, is_as_assumed):
    async def call(verb, path):
        assert (verb, path) == ("GET", "/api/v1/nodes/n")
        return {"metadata": {"labels": {"kubernetes.io/hostname": label}}}

    gke = SimpleNamespace(server=lambda _: SimpleNamespace(call=call))
    lookups = lookups_of(sound(cluster="ci"), backend=lambda _: None, gke=gke)
    assert (await lookups._compare_node_name("n")).is_as_assumed is is_as_assumed


@pytest.mark.parametrize("backend", TPU_BACKENDS)
def test_every_backend_of_tpu_vms_has_its_host_keys_checked(backend):
    assert "host-keys" in [each.name for each in ASSUMPTIONS if backend in each.backends]
