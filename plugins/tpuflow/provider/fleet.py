"""A fleet command as an Airflow task."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from airflow.sdk import Context, Param
from airflow.sdk.exceptions import AirflowException

from tpuflow.core.errors import BadInput, nearest
from tpuflow.provider.base import TpuConnectedOperator, bad_input_is_final
from tpuflow.provider.form import section_values

if TYPE_CHECKING:
    from tpuflow.tools.fleet.api import Fleet
    from tpuflow.tools.fleet.report import Report

SECTION = "Fleet"
#: The options that each action takes: those that it needs, then the others.
_WORK = ("env", "secrets", "detach", "job", "timeout", "dry_run")
ACTIONS: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "status": ((), ()),
    "up": ((), ("allow_ssh_from", "timeout", "dry_run")),
    "down": ((), ("timeout", "dry_run")),
    "run": (("command",), _WORK),
    "script": (("path",), ("arguments", *_WORK)),
    "copy": (("path", "target"), ("dry_run",)),
    "follow": ((), ("job",)),
    "stop": ((), ("job", "dry_run")),
}
_SELECTION = ("group", "count", "offset", "only")
#: The form's optional fields, with their type, label and help.
_FIELDS: dict[str, tuple[str, str, str]] = {
    "command": ("string", "Command", "For run: a bash command, in which {index} is filled in."),
    "path": ("string", "File", "For script and copy: a file in the fleet file's folder."),
    "arguments": ("array", "Script arguments", "For script: one on each line."),
    "target": ("string", "Copy to", "For copy: the path on the hosts."),
    "env": ("object", "Variables", 'For run and script: more variables, such as {"DAY": "3"}.'),
    "job": ("string", "Job name", "For detached work, follow and stop: which job is meant."),
    "group": ("string", "Group", "Only the hosts whose names start with this group's."),
    "only": ("string", "Host indices", "Only these hosts, such as 3,7,10-19. Default: all."),
    "count": ("integer", "Number of indices", "Only this many, from the first index on."),
    "offset": ("integer", "First index", "Only the hosts from this index on."),
    "user": ("string", "Log in as", "Who commands run as. Default: the fleet file's `user`."),
    "timeout": ("string", "Time limit", "How long each host may take, such as 10m."),
    "allow_ssh_from": (
        "string",
        "Allow SSH from",
        "For up: make a firewall rule for this source range, such as 203.0.113.0/24.",
    ),
}
_FLEET_HELP = "Required. The file that lists the machines. Try a dry run to see what it would make."
_ACTION_HELP = (
    "status lists the machines, up creates them and down deletes them. run, script and copy work "
    "on each. follow and stop are for detached work."
)
_DETACH_HELP = "For run and script: only start the work, and let it go on after this task."


def fleet_form(fleets: Sequence[str]) -> dict[str, Param]:
    """Return DAG params for a `TpuFleetOperator` that is given the folder of these fleet files.

    None of them is the default: one click must not create or delete a fleet that nobody chose.
    """
    choice = {"enum": [None, *fleets], "values_display": {"null": "Choose one"}} if fleets else {}
    return {
        "fleet": _field(None, "Fleet file", _FLEET_HELP, type=["null", "string"], **choice),
        "action": _field("status", "Action", _ACTION_HELP, enum=list(ACTIONS)),
        "dry_run": _field(False, "Dry run", "Only say what it would do.", type="boolean"),
        "detach": _field(False, "Detach", _DETACH_HELP, type="boolean"),
        **{
            name: _field(None, label, description, type=["null", kind])
            for name, (kind, label, description) in _FIELDS.items()
        },
    }


def _field(default: object, label: str, description: str, **schema: Any) -> Param:
    return Param(default, description, title=label, section=SECTION, **schema)


class TpuFleetOperator(TpuConnectedOperator):
    """Runs one fleet command, and fails if any host does. It returns each host's status.

    Options are not templated: commands keep their braces. A `fleet_form` overrides arguments.

    :param fleet: A fleet file, or with `fleet_form` their folder. Relative to the DAG's file.
    :param action: status, up, down, run, script, copy, follow or stop.
    :param options: The arguments of that method of `Fleet` and of `Fleet.select`, and `user`.
        `path` is the file of `script` and `copy`, relative to the fleet file.
    :param retries: None by default, since a command may not be safe to repeat.
    """

    def __init__(
        self,
        *,
        fleet: str | Path,
        action: str = "status",
        options: Mapping[str, Any] | None = None,
        retries: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(retries=retries, **kwargs)
        self.fleet = str(fleet)
        self.action = action
        self.options = dict(options or {})

    def execute(self, context: Context) -> list[dict[str, Any]]:
        with bad_input_is_final():
            report = self._perform(self._from_form(context["params"]))
        self.say(report.summary())
        if not report.ok:
            notes = (note.status for note in report.notes if not note.ok)
            raise AirflowException(" ".join([report.tally(), *notes]))
        # Outputs can be megabytes, so they go to the log alone.
        return [{k: v for k, v in row.items() if k != "output"} for row in report.to_json()]

    def _from_form(self, params: Mapping[str, Any]) -> dict[str, Any]:
        given = section_values(self.dag, params, SECTION)
        return {k: v for k, v in given.items() if v is not False and v not in (None, "", [], {})}

    def _perform(self, form: dict[str, Any]) -> "Report":
        file = Path(self.dag.folder, self.fleet)
        if "fleet" in form:
            file = _within(file, form.pop("fleet"))
        elif file.is_dir():
            raise BadInput(
                "No fleet was chosen, so nothing was done. Open Fleet in the trigger form and "
                f"choose a file of {file}, or give its name as `fleet` in the run's configuration."
            )
        if "path" in form:
            _within(file.parent, form["path"])
        options = {**self.options, **form}
        action = options.pop("action", self.action)
        selection = {name: options.pop(name, None) for name in _SELECTION}
        fleet = self._open(file, options.pop("user", None)).select(**selection)
        _check_options(action, options)
        if "path" in options:
            options["path"] = file.parent / options["path"]
        if action == "follow":
            options["show"] = self.say
        needed = [options.pop(name) for name in ACTIONS[action][0]]
        report: Report = getattr(fleet, action)(*needed, **options)
        return report

    def _open(self, file: Path, user: str | None) -> "Fleet":
        from tpuflow.tools.fleet.api import Fleet

        hook = self.hook
        settings = hook.settings.model_copy(update={"project": hook.project})
        return Fleet(
            file, user=user, settings=settings, credentials=hook.credentials, reveal=hook.reveal
        )


def _within(folder: Path, name: str) -> Path:
    """Whoever fills in the form is not thereby allowed to read any file of Airflow's machine."""
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise BadInput(f"{name!r} is not a path within {folder}.")
    return folder / name


def _check_options(action: str, options: Mapping[str, Any]) -> None:
    if action not in ACTIONS:
        raise BadInput(f"{action!r} is not an action.{nearest(action, ACTIONS)}")
    needed, optional = ACTIONS[action]
    if missing := [name for name in needed if name not in options]:
        raise BadInput(f"The action {action} needs `{missing[0]}`.")
    if extra := sorted(options.keys() - {*needed, *optional}):
        raise BadInput(f"The action {action} takes no `{extra[0]}`.")
