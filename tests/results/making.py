"""Plans and journals of finished tests."""

from datetime import date, timedelta

from tpuflow.core import journal as j
from tpuflow.core.metrics import Measurement, Readings
from tpuflow.core.names import Owner
from tpuflow.core.observation import Worker
from tpuflow.core.plan import Plan
from tpuflow.core.steps import Step
from tpuflow.core.tpu import Tpu
from tpuflow.results.recording import record_result

STEPS = (Step(name="setup", kind="setup", script="true"), Step(name="run", kind="work", script="x"))
STEADY = [100, 101, 99, 100.5, 99.5, 100, 100.8, 99.2]


def night(number):
    return date(2026, 3, 1) + timedelta(days=number)


def make_plan(number=0, *, dag="suite", test="bench", run=None, tpu=None, **fields):
    owner = Owner(deployment="d", dag=dag, run=run or f"run-{number}", test=test)
    tpu = tpu or Tpu(accelerator="v6e-4", zones=["us-east5-b", "europe-west4-a"])
    defaults = {"generation": 1, "metrics": {"speed": {"better": "higher", "unit": "tok/s"}}}
    return Plan(
        owner=owner,
        name=owner.tpu_name,
        places=tpu.places("p"),
        date=night(number),
        **defaults | fields,
    )


def ready(at, accelerator="v6e-4"):
    workers = (Worker(index=0, internal_ip="127.0.0.2"),)
    return j.Ready(at=at, uid="u", accelerator=accelerator, workers=workers)


def make_journal(values, *, outcome="passed", message="", accelerator="v6e-4", at=0, versions=None):
    if isinstance(values, dict):
        values = [Measurement(name=name, value=value) for name, value in values.items()]
    readings = Readings(measurements=values, versions=versions or {})
    events = (
        j.Began(at=at),
        j.Requested(at=at, place=0, zone="us-east5-b", number=1),
        ready(at + 100, accelerator),
        j.StepStarted(at=at + 200, step="run", attempt=1),
        j.StepEnded(at=at + 1000, step="run", attempt=1, outcome=outcome, readings=readings),
        j.Ended(at=at + 1000, outcome=outcome, message=message),
        j.Called(at=at + 1000, call="delete"),
    )
    return j.Journal(steps=STEPS, events=events)


def run_night(settings, number, speed, *, journal=None, **plan):
    """Conclude one night whose job reported `speed`."""
    values = speed if isinstance(speed, dict | list) else {"speed": speed}
    return record_result(settings, make_plan(number, **plan), make_journal(values, **journal or {}))


def run_nights(settings, speeds, first=0, **options):
    return [run_night(settings, first + n, speed, **options) for n, speed in enumerate(speeds)]
