"""Builds, confirmations and bisections, and stored results that have them."""

import hashlib
import random

from tests.results.making import make_plan, night
from tpuflow.core.builds import Build, Commit
from tpuflow.core.findings import Bisection, Change, Confirmation, MetricFinding, Sample
from tpuflow.core.images import ResolvedImage
from tpuflow.core.journal import Journal
from tpuflow.core.result import MetricResult, Result
from tpuflow.store.keys import run_id

DROP = Change(base=100, head=90, change=-0.1, low=-0.13, high=-0.07, unit="tok/s", better="higher")
IMAGE = ResolvedImage(name="vllm/vllm-tpu", tag="nightly-20260309", digest=f"sha256:{'ab' * 32}")


def build(number, image=None, **fields):
    name = hashlib.sha1(str(number).encode()).hexdigest()
    link = f"https://git.example/commit/{name}"
    facts = {"subject": f"Change number {number}", "author": "Ada", "link": link} | fields
    return Build(commit=Commit(hash=name, **facts), image=image)


def samples(numbers, first_bad, image=None):
    noise = random.Random(1)
    return tuple(
        Sample(
            build=build(n, image).label,
            position=n,
            value=noise.gauss(100 if n < first_bad else 90, 1),
        )
        for n in numbers
    )


def bisection(culprit=None, **fields):
    """Between the builds 0 and 8, with 5 to blame."""
    culprit = culprit or build(5)
    found = {
        "culprit": culprit.commit.hash,
        "candidates": (culprit.commit.hash,),
        "build": culprit,
        "good": build(0),
        "bad": build(8),
        "metric": "speed",
        "change": DROP,
        "runs": 9,
        "samples": samples([0, 8, 4, 6, 5, 4, 5, 4, 5], 5, culprit.image),
    }
    return Bisection(**found | fields)


def undecided(*numbers, **fields):
    names = tuple(build(number).commit.hash for number in numbers)
    return bisection().model_copy(
        update={"culprit": None, "build": None, "candidates": names, **fields}
    )


def confirmation(finding="build", **fields):
    metric = MetricFinding(finding=finding, change=DROP, samples=samples([0, 8] * 3, 5))
    found = {"message": "It is slower than the last good build.", "metrics": {"speed": metric}}
    base = {"base": build(0), "base_night": night(7)}
    return Confirmation(finding=finding, runs=6, **found | base | fields)


def slow(name="speed", since=8, **fields):
    judged = {"verdict": "regressed", "gates": True, "baseline": 100, "since": night(since)}
    return MetricResult(name=name, value=90, better="higher", **judged | fields)


def regressed(number=8, test="bench", **fields):
    owner = make_plan(number, test=test).owner
    usual = {"outcome": "regressed", "metrics": (slow(),), "build": build(number)}
    return Result(
        id=run_id("cloud", owner, 1),
        dag=owner.dag,
        run=owner.run,
        test=test,
        night=night(number),
        accelerator="v6e-4",
        started_at=0,
        ended_at=1,
        **usual | fields,
    )


def save(store, result):
    owner = make_plan(dag=result.dag, run=result.run, test=result.test).owner
    store.runs.save(result, owner, Journal())
    return result
