"""Nothing is dropped from a stored plan or journal, and no check for users' input locks it."""

import json

import pytest

from tests.release.leases import opened
from tests.release.recording import Recording

STAGES = ["planned", "queued", "set_up", "running", "preempted", "borrowed"]
TPU, METRIC, STEP = "plan.places.0.tpu", "plan.metrics.speed", "journal.steps.1"
#: What a user may not write today, though another release may have let it pass.
REFUSED_TODAY = {
    f"{TPU}.accelerator": "v99-8",
    f"{TPU}.zones": ["moon-north1-a"],
    f"{TPU}.labels": {"Team": "A B"},
    f"{TPU}.metadata": {"a key": "x"},
    f"{TPU}.reservation": "though-it-is-spot",
    f"{TPU}.wait": 0,
    f"{METRIC}.regex": "no group",
    f"{METRIC}.max": 0,
    f"{STEP}.env": {"not-a-name": "\0"},
    f"{STEP}.timeout": 0,
    f"{STEP}.stall.timeout": 0,
    f"{STEP}.secrets.TOKEN.variable": "a-second-source",
}


def leaves(value, path=()):
    if value and isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(inner, (*path, key))
    else:
        yield path, json.dumps(float(value) if type(value) is int else value)


def reopened(stored):
    plan, journal = opened(stored)
    return {"plan": plan.model_dump(mode="json"), "journal": journal.model_dump(mode="json")}


def lost(stored, again):
    del stored["cloud"]
    return set(leaves(stored)) - set(leaves(again))


@pytest.mark.parametrize("stage", STAGES)
def test_every_stored_value_is_kept(release, stage):
    stored = release.json(f"leases/{stage}.json")
    assert lost(stored, reopened(release.edit(stored))) == set()


@pytest.mark.parametrize(("path", "value"), REFUSED_TODAY.items(), ids=list(REFUSED_TODAY))
def test_a_value_that_users_may_no_longer_write_still_opens(pinned, tmp_path, path, value):
    stored = inner = Recording(pinned, tmp_path).json("leases/planned.json")
    *parents, field = path.split(".")
    for key in parents:
        inner = inner[int(key) if key.isdigit() else key]
    inner[field] = value
    assert lost(stored, reopened(stored)) == set()
