"""The public surface of the importable tpuflow, as one line for each thing that users rely on."""

import inspect
from datetime import date
from importlib import import_module
from pathlib import Path

import typer

import tpuflow

ROOT = Path(tpuflow.__file__).parents[2]
ERRORS = ("TpuflowError", "BadInput", "TryAgain", "StepRefused")
NAMES = {
    "tpuflow.core.errors": ERRORS,
    "tpuflow.core.result": ("Result",),
    "tpuflow.emulator": ("Control", "Emulator", "EmulatorError"),
    "tpuflow.results.xlml": ("write_xlml",),
    "tpuflow.settings": ("Settings",),
    "tpuflow.suites": ("load_suite",),
    "tpuflow.testing": ("EmulatedAirflow", "EmulatedRun", "emulated_airflow"),
}


def library():
    for module, names in NAMES.items():
        for name in names:
            yield from _describe(f"{module}.{name}", getattr(import_module(module), name))


def top_level():
    for name in dir(tpuflow):
        yield from _describe(f"tpuflow.{name}", getattr(tpuflow, name))


def provider():
    for path in sorted((ROOT / "plugins/tpuflow/provider").glob("*.py")):
        module = import_module(f"tpuflow.provider.{path.stem}")
        for name, value in vars(module).items():
            if _is_a(value, "BaseOperator", "BaseTrigger", "BaseHook") and _is_ours(value):
                where = f"{module.__name__}.{name}"
                # What a module merely imports may leave it, unless it is pinned there already.
                if value.__module__ == module.__name__ or _is_pinned(where):
                    yield from _describe(where, value)


def commands():
    from tpuflow.cli import app

    def walk(path, command):
        yield path
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        yield from (f"{path} <argument {number}>" for number in range(len(arguments)))
        for option in command.params:
            if option not in arguments:
                yield from (f"{path} {flag}" for flag in (*option.opts, *option.secondary_opts))
        if hasattr(command, "list_commands"):
            for name in command.list_commands(None):
                yield from walk(f"{path} {name}", command.get_command(None, name))

    return walk("tpuflow", typer.main.get_command(app))


def settings():
    from tpuflow.settings import Settings

    prefix = Settings.model_config["env_prefix"]
    return (f"{prefix}{name.upper()}" for name in Settings.model_fields)


def routes():
    from tpuflow.web.app import create_app
    from tpuflow.web.plugin import TpuflowPlugin

    prefix = TpuflowPlugin.fastapi_apps[0]["url_prefix"]
    for path, methods in create_app().openapi()["paths"].items():
        for method, described in methods.items():
            route = f"{method.upper()} {prefix}{path}"
            yield route
            yield from (f"{route} {each['name']}" for each in described.get("parameters", ()))


def task_ids():
    from airflow.dag_processing.dagbag import DagBag

    bag = DagBag(ROOT / "dags")
    assert not bag.import_errors
    for dag in bag.dags.values():
        if dag.fileloc.startswith(str(ROOT / "dags")):
            yield from (f"{dag.dag_id} {task_id}" for task_id in dag.task_ids)
            yield from (f"{dag.dag_id} params.{name}" for name in dag.params)


def suite_fields():
    from tpuflow.suites.schema import suite_schema

    schema = suite_schema()

    def walk(path, part):
        if "$ref" in part:
            part = schema["$defs"][part["$ref"].rpartition("/")[2]]
        yield from (f"{path}: {choice}" for choice in part.get("enum", ()))
        for name, field in part.get("properties", {}).items():
            yield f"{path}.{name}"
            if name != "defaults":  # It has the fields of a test.
                yield from walk(f"{path}.{name}", field)
        for inner in (*part.get("anyOf", ()), part.get("items"), part.get("additionalProperties")):
            if isinstance(inner, dict):
                yield from walk(path, inner)

    return walk("suite", schema)


def result_keys():
    from tpuflow.core.result import Result

    result = Result(
        **dict.fromkeys(("id", "dag", "run", "test"), "x"),
        night=date(2026, 1, 2),
        outcome="passed",
        started_at=0,
        ended_at=1,
        timeline=[{"kind": "running", "start": 0, "end": 1}],
    ).to_json()
    return [*result, *(f"timeline.{key}" for key in result["timeline"][0])]


PARTS = (library, commands, settings, suite_fields, result_keys)
PARTS_WITH_AIRFLOW = (top_level, provider, routes, task_ids)


def _is_pinned(line):
    files = Path(__file__).parent.glob("*/surface/provider.txt")
    return any(line in file.read_text().splitlines() for file in files)


def _is_ours(kind):
    return kind.__module__.startswith("tpuflow.")


def _is_a(value, *bases):
    return inspect.isclass(value) and any(kind.__name__ in bases for kind in value.__mro__)


def _describe(name, value):
    yield name
    if inspect.isfunction(value):
        yield from _parameters(name, value)
    elif inspect.isclass(value):
        yield from _constructor(name, value)
        yield from _members(name, value)


def _constructor(name, kind):
    yield from (f"{name}({field}=)" for field in getattr(kind, "model_fields", ()))
    if issubclass(kind, Exception):
        yield from (f"{name} is a {base.__name__}" for base in kind.__mro__[1:-3])
    own = [vars(each).get("__init__") for each in filter(_is_ours, kind.__mro__)]
    for depth, constructor in enumerate(filter(None, own)):
        yield from _parameters(name, constructor, positions=not depth)
        if not inspect.getfullargspec(inspect.unwrap(constructor)).varkw:
            break


def _members(name, kind):
    """Of a task's methods, only those that Airflow stores the name of when the task defers."""
    is_task = _is_a(kind, "BaseOperator", "BaseTrigger")
    ours = {member for each in filter(_is_ours, kind.__mro__) for member in vars(each)}
    for member in ours:
        if member.endswith("_complete") or not (is_task or member.startswith(("_", "model_"))):
            yield from _describe(f"{name}.{member}", inspect.getattr_static(kind, member))


def _parameters(name, function, positions=True):
    given = [
        each for each in inspect.signature(function).parameters.values() if each.name != "self"
    ]
    for number, each in enumerate(given):
        if each.kind is each.VAR_POSITIONAL:
            yield f"{name}(*)"
        elif each.kind is each.VAR_KEYWORD:
            yield f"{name}(**)"
        else:
            yield f"{name}({each.name}=)"
            if positions and each.kind is not each.KEYWORD_ONLY:
                yield f"{name}({each.name} at {number})"
