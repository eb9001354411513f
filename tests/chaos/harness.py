"""Many tests under a real scheduler, while the cloud fails and Airflow is killed and meddled with.

The workers keep the truth: each job notes in a shared folder when it starts and how it ends.
"""

import os
import random
import shutil
import signal
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from tests.support.airflow import reparse
from tpuflow.core.errors import TpuflowError
from tpuflow.core.names import slug
from tpuflow.demo.airflow import LocalAirflow
from tpuflow.demo.client import DagRun, wait_until
from tpuflow.emulator import Emulator, EmulatorError

WORKERS = 2
SHAPES = ["default", "ssh_first", "failed", "node_only", "suspending", "suspended", "vanish"]
MEDDLING = ["kill triggerer", "kill scheduler", "kill task", "clear", "mark failed"]
SUITE = """\
name: chaos_suite
defaults:
  tpu: {{accelerator: v6e-1, zones: us-east5-b}}
  run: |
    echo start >> {shared}/suite-$NAME
    until [ -e {shared}/go ] && [ $NAME = stays ]; do sleep 1; done
tests:
  - {{name: stays, env: {{NAME: stays}}}}
  - {{name: goes, env: {{NAME: goes}}}}
"""
SUITE_DAGS = """\
from pathlib import Path
from tpuflow import suite_dags
suite_dags(Path(__file__).parent)  # Airflow takes up each DAG by itself.
"""
#: The suite is broken, and later mended without one of its tests.
EDITS = {
    "break suite": ("tests:", "tsets:"),
    "remove test": ("  - {name: goes, env: {NAME: goes}}\n", ""),
}
# Airflow's defaults take five minutes to notice a dead process.
IMPATIENT = {
    "AIRFLOW__SCHEDULER__ORPHANED_TASKS_CHECK_INTERVAL": "10",
    "AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT": "60",
    "AIRFLOW__SCHEDULER__TASK_QUEUED_TIMEOUT": "120",
    "AIRFLOW__SCHEDULER__TASK_QUEUED_TIMEOUT_CHECK_INTERVAL": "20",
    "AIRFLOW__CORE__MIN_SERIALIZED_DAG_UPDATE_INTERVAL": "0",
    "AIRFLOW__CORE__MAX_ACTIVE_RUNS_PER_DAG": "1000",
}


@dataclass
class Subject:
    """One run of the DAG's one test."""

    run: DagRun
    exit_code: int
    notes: Path
    cleared_at: float = 0
    marked: bool = False
    preemptions: int = 0
    result: dict = field(default_factory=dict)

    def endings(self):
        """What the workers noted, for each execution that started after the last clear."""
        executions, earlier = {}, set()
        for line in self.notes.read_text().splitlines() if self.notes.exists() else []:
            execution, what, at = line.split()
            executions.setdefault(execution, []).append(what)
            if float(at) < self.cleared_at:
                earlier.add(execution)
        return {name: notes for name, notes in executions.items() if name not in earlier}


@dataclass
class Findings:
    outcomes: Counter
    faults: Counter
    seconds: float
    violations: list[str]


class EditedSuite:
    """One run of a YAML suite, of whose two tests only one can ever end by itself."""

    def __init__(self, folder, shared):
        self.path, self.shared = folder / "suite.yaml", shared
        self.text, self.edits = SUITE.format(shared=shared), list(EDITS)
        self.path.write_text(self.text)
        (folder / "suites.py").write_text(SUITE_DAGS)

    def starts(self, test):
        notes = self.shared / f"suite-{test}"
        return notes.read_text().count("start") if notes.exists() else 0

    def edit(self):
        """Make the next edit and return its name, unless the jobs have yet to start."""
        if not (self.starts("stays") and self.starts("goes")):
            return None
        name, client = self.edits[0], self.run.client
        self.path.write_text(self.text.replace(*EDITS[name]))

        def is_shown_as_due():
            about = client.call("GET", "/dags/chaos_suite")["description"] or ""
            return about.startswith("BROKEN") == (name == "break suite")

        reparse(client, "chaos_suite", is_shown_as_due)
        return self.edits.pop(0)

    def problems(self):
        if self.run.state() != "failed":
            yield f"it has lost a test, but is {self.run.state()}"
        for test, expected in {"stays": "passed", "goes": "cancelled"}.items():
            outcome = (self.run.xcom(f"{test}.report", "result") or {}).get("outcome")
            if (outcome, self.starts(test)) != (expected, 1):
                yield f"{test} is {outcome} after {self.starts(test)} starts"


class Chaos:
    def __init__(self, airflow, emulator, shared, suite, seed):
        self.suite = suite
        self.airflow, self.control, self.shared = airflow, emulator.control, shared
        self.random, self.faults = random.Random(seed), Counter()
        self.subjects = []

    def start(self, count):
        self.suite.run = self.airflow.client.trigger("chaos_suite", dag_run_id="edited")
        self.airflow.client.wait_for_dag("chaos")
        self.airflow.client.call("PATCH", "/dags/chaos", json={"is_paused": True})
        for index in range(count):
            exit_code = int(index % 4 == 3)
            conf = {"exit_code": exit_code, "notes": str(self.shared / f"{index}.txt")}
            run = self.airflow.client.trigger("chaos", conf, dag_run_id=f"run-{index}")
            self.subjects.append(Subject(run, exit_code, Path(conf["notes"])))
        self.airflow.client.call("PATCH", "/dags/chaos", json={"is_paused": False})

    def with_a_tpu(self):
        ready = {
            node["labels"]["tpuflow-run"]: node["name"]
            for node in self.control.state()["nodes"]
            if node["state"] == "READY"
        }
        return [
            (s, ready[slug(s.run.run_id)]) for s in self.subjects if slug(s.run.run_id) in ready
        ]

    def runs_a_job(self, node):
        return any("-run/script" in process["command"] for process in self.control.processes(node))

    def inflict(self, fault):
        """Return whether there was anything to inflict it on."""
        # A task can be killed at any stage. The other faults are aimed at a running job.
        holders = [(s, name) for s, name in self.with_a_tpu() if self.runs_a_job(name)]
        if fault == "kill task" and self.kill_a_task():
            return True
        untouched = [s for s, _ in holders if not (s.cleared_at or s.marked)]
        if not (untouched if fault in ("clear", "mark failed") else holders):
            return False
        if fault in ("preempt", "kill task"):
            if fault == "kill task" and len(holders) < self.unfinished():
                return False  # Some task is about to wake.
            subject, name = self.random.choice(holders)
            self.control.preempt(name, self.random.choice(SHAPES))
            subject.preemptions += 1
            self.faults["preempt"] += fault != "preempt"
            return fault == "preempt"  # Otherwise it has only woken a task to kill.
        if fault.startswith("kill"):
            self.airflow.kill(fault.split()[1])
            self.airflow.start(fault.split()[1])
        elif fault == "clear":
            subject = self.random.choice(untouched)
            subject.cleared_at = time.time()
            subject.run.clear("t.plan", downstream=True)
        else:
            subject = self.random.choice(untouched)
            subject.marked = True
            subject.run.mark("failed")
        return True

    def kill_a_task(self):
        """Only a process that our scheduler started: they share its session."""
        session = self.airflow.processes["scheduler"].pid
        path, query = "/dags/chaos/dagRuns/~/taskInstances", {"state": "running"}
        for task in self.airflow.client.call("GET", path, params=query)["task_instances"]:
            with suppress(ProcessLookupError):
                if task["pid"] and os.getsid(task["pid"]) == session:
                    os.kill(task["pid"], signal.SIGKILL)
                    return True
        return False

    def unfinished(self):
        query = {"state": ["queued", "running"], "limit": 1}
        return self.airflow.client.call("GET", "/dags/chaos/dagRuns", params=query)["total_entries"]

    def rage(self, faults, pause, timeout):
        """No job ends before every fault has been inflicted."""
        pending, due = self.random.sample(faults, len(faults)), 0

        def is_over():
            nonlocal due
            if self.suite.edits and time.monotonic() >= due and (edit := self.suite.edit()):
                self.faults[edit] += 1
            if pending and time.monotonic() >= due:
                with suppress(EmulatorError, TpuflowError):  # Its target went away meanwhile.
                    if self.inflict(pending[-1]):
                        self.faults[pending.pop()] += 1
                        due = time.monotonic() + self.random.uniform(0, 2 * pause)
                    else:
                        self.random.shuffle(pending)
            if not (pending or self.suite.edits):
                (self.shared / "go").touch()
            return not self.unfinished() and self.suite.run.is_over()

        wait_until(is_over, "every run to end", timeout, pause=1)

    def violations(self):
        found = [f"left: {each['name']}" for kind in self.control.state().values() for each in kind]
        lives = sorted(self.control.history(), key=lambda life: (life["name"], life["created"]))
        for one, two in pairwise(lives):
            if one["name"] == two["name"] and (one["deleted"] or time.time()) > two["created"]:
                found.append(f"two at once: {one['name']}")
        for subject in self.subjects:
            subject.result = subject.run.xcom("t.report", "result") or {"outcome": "cancelled"}
            found += [f"{subject.run.run_id}: {problem}" for problem in _problems(subject)]
        return [*found, *(f"the edited suite: {problem}" for problem in self.suite.problems())]


def _problems(subject):
    outcome, green = subject.result["outcome"], subject.run.state() == "success"
    executions = subject.endings()
    if green != (outcome == "passed"):
        yield f"the run's state does not match the outcome {outcome}"
    if green and not any(notes.count("exit-0") == WORKERS for notes in executions.values()):
        yield f"green, but the workers say {executions}"
    if any(notes.count("start") > WORKERS for notes in executions.values()):
        yield f"an attempt was started twice: {executions}"
    # The execution that a clear cut short may have started just after it.
    if len(executions) > 1 + subject.preemptions + bool(subject.cleared_at):
        yield f"a healthy job was started again: {executions}"
    expected = "failed" if subject.exit_code else "passed"
    if outcome != expected and not (subject.marked and outcome == "cancelled"):
        yield f"{outcome} ({subject.result.get('reason')}), but the job would have {expected}"
    if outcome == "failed" and not any("exit-1" in notes for notes in executions.values()):
        yield f"failed, but the workers say {executions}"


def run_chaos(folder, tests, faults, pause, seed, timeout):
    shared, began = folder / "shared", time.monotonic()
    shared.mkdir(parents=True)
    (folder / "dags").mkdir()
    shutil.copy(Path(__file__).with_name("chaos_dag.py"), folder / "dags")
    suite = EditedSuite(folder / "dags", shared)
    with Emulator(operation_seconds=0.5, share=[shared], seed=seed) as emulator:
        env = {
            **emulator.env,
            **IMPATIENT,
            "TPUFLOW_HOME": str(folder / "tpuflow"),
            "TPUFLOW_DEPLOYMENT": "chaos",
            "TPUFLOW_SECRET": "only-for-this-chaos-run",
            "TPUFLOW_POLL_INTERVAL": "2",
        }
        with LocalAirflow(folder / "airflow", folder / "dags", env) as airflow:
            emulator.control.fail("*", "UNAVAILABLE", rate=0.05)
            emulator.control.fail("*", "DEADLINE_EXCEEDED", rate=0.053, after_effect=True)
            chaos = Chaos(airflow, emulator, shared, suite, seed)
            chaos.start(tests)
            chaos.rage(faults, pause, timeout)
            violations = chaos.violations()
            calls = Counter(call["status"] for call in emulator.control.calls())
    chaos.faults["API calls"] = calls.total()
    chaos.faults["API errors"] = calls["UNAVAILABLE"] + calls["DEADLINE_EXCEEDED"]
    outcomes = Counter(subject.result["outcome"] for subject in chaos.subjects)
    return Findings(outcomes, chaos.faults, time.monotonic() - began, violations)
