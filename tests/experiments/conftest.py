"""A repository whose program reports the speed that is committed with it, and a suite for it."""

import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from tests.support.git import Repo
from tpuflow.core.builds import Build, Commit
from tpuflow.core.journal import Journal
from tpuflow.core.metrics import Metric
from tpuflow.core.names import Owner
from tpuflow.core.result import MetricResult, Result
from tpuflow.results.recording import judge_and_save, open_store
from tpuflow.results.spool import PendingResult
from tpuflow.settings import Settings

TPU = {"accelerator": "v6e-1", "zones": "us-east5-b", "tier": "spot"}
#: The file `slowdown` slows every run, and `fluke` only the next.
BENCH = """\
echo "$TPUFLOW_COMMIT $TPUFLOW_RUN_ID" >> "$SHARED/runs"
test "$(git -C src rev-parse HEAD)" = "$TPUFLOW_COMMIT"
speed=$(( $(cat src/speed) * ${FACTOR:-1} - $(cat "$SHARED/slowdown" 2>/dev/null || echo 0) ))
if rm "$SHARED/fluke" 2>/dev/null; then speed=50; fi
echo "{\\"metrics\\": {\\"speed\\": $speed}}" > "$TPUFLOW_OUTPUT/metrics.jsonl"
"""


class Lab:
    def __init__(self, emulator, folder, shared):
        self.control, self.folder, self.shared = emulator.control, folder, shared
        self.repo, self.suite = Repo(folder / "repo"), folder / "suite.yaml"
        self.first = self.commit("Begin", 100, date=f"{days_ago(30)}T12:00:00Z")

    def commit(self, subject, speed, **more):
        return self.repo.commit(subject, {"speed": str(speed)}, **more)

    def write(self, tests, defaults=None, **fields):
        defaults = {"tpu": TPU, "env": {"SHARED": str(self.shared)}, **(defaults or {})}
        suite = {"name": "lab", "defaults": defaults, "tests": tests, **fields}
        self.suite.write_text(yaml.safe_dump(suite))

    def write_bench(self, **fields):
        metrics = {"speed": {"better": "higher"}}
        test = {"name": "bench", "source": {"git": "repo"}, "run": BENCH, "metrics": metrics}
        self.write([test | fields])

    def give_history(self, commit, nights=8, test="bench", until_days_ago=5):
        """Nights at 100, as terminal runs of that commit would have left them."""
        store = open_store(Settings.load().with_identity())
        for number in range(nights):
            owner = Owner(deployment="d", dag="lab", run=f"cli__{number}", test=test)
            result = Result(
                id=owner.digest,
                **owner.model_dump(exclude={"deployment"}),
                night=days_ago(until_days_ago + nights - 1 - number),
                outcome="passed",
                accelerator="v6e-1",
                started_at=number,
                ended_at=number,
                metrics=[MetricResult(name="speed", value=100 + number % 2 / 10, better="higher")],
                build=commit and Build(commit=Commit(hash=commit)),
            )
            declared = {"speed": Metric(better="higher")}
            entry = PendingResult(result=result, owner=owner, declared=declared, journal=Journal())
            judge_and_save(store, entry)

    def start(self, command, *arguments):
        return subprocess.Popen(
            [sys.executable, "-m", "tpuflow", command, self.suite, *map(str, arguments)],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def call(self, command, *arguments):
        return finish(self.start(command, *arguments))

    def night(self, days=0):
        done = self.call("run", "--json", *(["--date", days_ago(days)] if days else []))
        return done.json[0] | {"exit_code": done.returncode, "log": done.stderr}

    def lines(self, name):
        path = self.shared / name
        return path.read_text().splitlines() if path.exists() else []

    def commits_run(self):
        return [line.split()[0] for line in self.lines("runs")]

    def tpus_made(self):
        return len(self.control.history())

    def left(self):
        return [each["name"] for kind in self.control.state().values() for each in kind]


class Done(subprocess.CompletedProcess):
    @property
    def json(self):
        assert self.stdout, self.stderr
        return json.loads(self.stdout)


def finish(process):
    stdout, stderr = process.communicate(timeout=300)
    assert "Traceback" not in stderr, stderr
    return Done(process.args, process.returncode, stdout, stderr)


def days_ago(days):
    return datetime.now(UTC).date() - timedelta(days=days)


@pytest.fixture
def lab(emulator, shared_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("TPUFLOW_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("TPUFLOW_POLL_INTERVAL", "0.2")
    shared = shared_folder / tmp_path.name
    shared.mkdir()
    made = Lab(emulator, tmp_path, shared)
    yield made
    assert made.left() == []
