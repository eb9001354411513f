"""Workloads and readers from other packages, installed in a folder of their own."""

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.docs.manual import blocks
from tests.support.programs import ROOT
from tpuflow.core.errors import BadInput
from tpuflow.core.steps import Report, Step
from tpuflow.registry import BUILT_IN, Registry
from tpuflow.results.readers import READERS, read_outputs
from tpuflow.suites import load_suite
from tpuflow.suites.changes import Changes
from tpuflow.suites.schema import suite_schema
from tpuflow.workloads import build_job
from tpuflow.workloads.spec import WORKLOADS

PAGE = ROOT / "docs/internals/extending.md"
(ENTRY_POINTS,), (MODULE,), (SUITE,) = (blocks(PAGE, kind) for kind in ("toml", "python", "yaml"))
PROJECT = f"""
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "tpuflow-count"
version = "1"

{ENTRY_POINTS}
"""
HEAD = """\
name: s
defaults:
  tpu: {accelerator: v6e-1, zones: us-east5-b}
tests:
"""
VARIANTS = """
from tpuflow.workloads import Image

class Contained(CountWorkload):
    def default_image(self):
        return Image(name="counters/abacus", tag="1")

class Idle(CountWorkload):
    def steps(self):
        return []

class Unfinished(Workload):
    spec_type = Count
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Gives a function that leaves a package on `sys.path`, as an installer would."""
    for registry in (WORKLOADS, READERS):
        monkeypatch.setattr(registry, "__dict__", vars(Registry(registry._group, registry._base)))
    modules = []

    def add(name, source, workloads=(), readers=()):
        (info := tmp_path / name / f"{name}-1.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
        lines = []
        for group, points in {"workloads": workloads, "readers": readers}.items():
            lines += [f"[tpuflow.{group}]", *(f"{k} = {name}:{v}" for k, v in dict(points).items())]
        (info / "entry_points.txt").write_text("\n".join(lines))
        (info.parent / f"{name}.py").write_text(source)
        monkeypatch.syspath_prepend(info.parent)
        modules.append(name)

    add("counting", MODULE, {"count": "CountWorkload"}, {"tally": "TallyReader"})
    add("broken", "import a_missing_library", {"crash": "Any", "vllm": "Any"}, {"crash": "Any"})
    kinds = ("Contained", "Idle", "Unfinished", "Count")
    add("variants", MODULE + VARIANTS, {f"{kind.lower()}_one": kind for kind in kinds})
    yield add
    for name in modules:
        sys.modules.pop(name, None)


@pytest.fixture
def load(install, tmp_path):
    def read(*tests, defaults=""):
        head = HEAD.replace("tests:", f"  {defaults}\ntests:") if defaults else HEAD
        lines = (f"  - {{name: t{number}, {test}}}\n" for number, test in enumerate(tests))
        (tmp_path / "suite.yaml").write_text(head + "".join(lines))
        return load_suite(tmp_path / "suite.yaml").tests

    return read


@pytest.mark.real_clock
def test_the_manuals_plugin_is_installed_and_runs_from_yaml(emulator, tmp_path):
    (source := tmp_path / "source").mkdir()
    (source / "pyproject.toml").write_text(PROJECT)
    (source / "tpuflow_count.py").write_text(MODULE)
    (tmp_path / "suite.yaml").write_text(SUITE)
    uv = [Path(sys.executable).with_name("uv"), "pip", "install"]
    offline = ["--offline", "--no-cache", "--no-build-isolation", "--python", sys.executable]
    subprocess.run([*uv, *offline, "--target", tmp_path / "site", source], check=True)

    env = {"PYTHONPATH": str(tmp_path / "site"), "TPUFLOW_HOME": str(tmp_path / "home")}
    command = [sys.executable, "-m", "tpuflow", "run", tmp_path / "suite.yaml", "--json"]
    done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    (result,) = json.loads(done.stdout)
    assert (result["outcome"], result["metrics"]) == ("passed", {"lines": 7})


def test_the_built_in_table_is_the_packages_entry_points():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    assert {group: declared[group] for group in BUILT_IN} == BUILT_IN


def test_built_in_names_need_no_installed_package(load, monkeypatch):
    monkeypatch.setattr("tpuflow.registry.entry_points", lambda **_: pytest.fail("searched"))
    script, served = load(
        "run: a, reports: {format: lm-eval, path: r}",
        "vllm: {model: m}, matrix: {vllm.loads.rate: [2]}",
    )
    assert (script.vllm, served.vllm.loads[0].rate) == (None, 2)


def test_a_plugins_key_merges_expands_and_can_be_set(load):
    *counts, script = load("matrix: {count.up_to: [2, 3]}", "run: a", defaults="count: {up_to: 1}")
    assert ([test.count.up_to for test in counts], script.count) == ([2, 3], None)
    assert Changes.parse(["count.up_to=9"]).apply(counts[0]).count.up_to == 9
    with pytest.raises(BadInput, match="is for `count` tests"):
        Changes.parse(["count.up_to=9"]).apply(script)


@pytest.mark.parametrize(
    ("test", "message"),
    [
        ("count: {up_to: many}", "count.up_to: must be a whole number."),
        ("count: {up_too: 1}", "count.up_too: is not a known field. Did you mean 'up_to'?"),
        ("cuont: {up_to: 1}", "cuont: is not a known field. Did you mean 'count'?"),
        ("count: {}, up_to: 1", "up_to: is not a known field. It belongs under `count`."),
        ("count: {up_to: 1}, run: a", "test 't0': has both `run` and `count`. Keep one."),
        ("run: a, reports: {format: taly, path: r}", "or 'tally'. Did you mean 'tally'?"),
        ("crash: {}", "crash: needs the plugin broken:Any of the package broken, which cannot"),
        ("run: a, reports: {format: crash, path: r}", "No module named 'a_missing_library'"),
        ("count_one: {}", "which is not a subclass of Workload."),
        ("unfinished_one: {}", "which does not define `steps`."),
    ],
)
def test_mistakes_in_using_or_writing_a_plugin_are_named_with_their_line(load, test, message):
    with pytest.raises(BadInput, match=r"suite\.yaml:5: ") as raised:
        load(test)
    assert message in str(raised.value)


def test_a_broken_plugin_troubles_nobody_else(load):
    assert len(load("run: a", "vllm: {model: m}", "count: {up_to: 1}")) == 3
    with pytest.raises(BadInput, match="Did you mean 'timeout'"):
        load("run: a, timout: 1m")
    fields = suite_schema()["$defs"]["TestSpec"]["properties"]
    assert ("count" in fields, "crash" in fields) == (True, False)


def test_a_stored_test_keeps_its_workload_and_ignores_fields_of_later_releases(load):
    for test in load("vllm: {model: m, loads: {rate: 2}}", "count: {up_to: 1}"):
        stored = test.model_dump(mode="json", exclude_unset=True)
        for fields in (stored, stored["tpu"][0], stored[test.workload_key]):
            fields["later"] = 1
        assert type(test).from_stored(stored) == test


@pytest.mark.parametrize("plugin", ["crash", "gone"])
def test_a_stored_test_opens_without_its_plugins_but_cannot_start(load, plugin):
    """Its running tasks need only the journal, and must stay in the DAG to give the TPU back."""
    (test,) = load("count: {up_to: 1}")
    stored = test.model_dump(mode="json", exclude_unset=True)
    stored |= {plugin: stored.pop("count"), "reports": [{"format": plugin, "path": "r"}]}
    opened = type(test).from_stored(stored)
    assert opened.name == test.name
    with pytest.raises(BadInput, match="cannot be loaded"):
        build_job(opened, None)


def test_a_name_that_two_packages_claim_is_refused(install, load):
    install("rival", MODULE, {"count": "CountWorkload"})
    with pytest.raises(BadInput, match="both counting:CountWorkload and rival:CountWorkload"):
        load("count: {up_to: 1}")


@pytest.mark.parametrize(
    ("image", "expected"),
    [("null", "counters/abacus:1"), ("{tag: '2'}", "counters/abacus:2"), ("other", "other")],
)
def test_a_workloads_image_is_only_a_default(load, image, expected):
    (test,) = load(f"contained_one: {{up_to: 1}}, image: {image}")
    assert str(test.container) == expected


def test_a_workload_without_work_cannot_pass(load):
    (test,) = load("idle_one: {up_to: 1}, setup: a")
    with pytest.raises(BadInput, match="must end with a step of the kind `work`"):
        build_job(test, None)


@pytest.mark.parametrize(
    ("kind", "problem"),
    [("tally", "made the tally reader fail: ValueError"), ("gone", "is not installed here")],
)
def test_a_reader_that_fails_or_has_gone_fails_the_step(install, tmp_path, kind, problem):
    (output := tmp_path / "step/worker-0/output").mkdir(parents=True)
    (output / "r").write_text("lines many")
    step = Step(name="s", kind="work", script="", reports=[Report(format=kind, path="r")])
    (found,) = read_outputs(step, {}, tmp_path / "step").problems
    assert found.startswith("worker-0/output/r ")
    assert problem in found
