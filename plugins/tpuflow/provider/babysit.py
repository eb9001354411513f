"""The babysitter in Airflow. Its spec and journal are in tpuflow's store, as for the CLI."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from airflow.sdk import Context, Param, conf
from airflow.sdk.exceptions import AirflowFailException

from tpuflow.core.errors import BadInput, TpuflowError, TryAgain
from tpuflow.provider.base import TpuBaseOperator, TpuConnectedOperator, bad_input_is_final
from tpuflow.provider.hook import TpuHook
from tpuflow.provider.sensors import SENSOR_COLOR
from tpuflow.provider.trigger import TpuTrigger
from tpuflow.tools.babysitter.options import WatchOptions

if TYPE_CHECKING:
    from tpuflow.tools.babysitter.claim import Claim
    from tpuflow.tools.babysitter.run import Babysitter, Ending

#: While the store is down, in units of the setting `poll_interval`.
POLLS_BETWEEN_TRIES = 6

_TARGET_FIELDS = {
    "name": ("TPU name", "The TPU to adopt. Leave it empty with a watchdog file."),
    "zone": ("Zone", "Default: where the TPU is."),
    "project": ("Project", "Default: the setting, then the connection's."),
}
# Local commands and secrets are left out: to trigger a DAG must not be to act on Airflow's hosts.
_OPTION_FIELDS = {
    "watchdog": ("Watchdog file", "string"),
    "run": ("Job command", "string"),
    "setup": ("Setup command", "string"),
    "stall": ("Stall limit", "string"),
    "heartbeat": ("Heartbeat file", "string"),
    "restarts": ("Restarts after a crash", "integer"),
    "secrets_in_metadata": ("Put secrets in metadata", "boolean"),
    "diagnostics": ("Keep stack traces", "boolean"),
    "release": ("Delete the TPU afterwards", "boolean"),
    "release_addresses": ("Release unused addresses", "boolean"),
}
_SWITCHES = [name for name, (_, kind) in _OPTION_FIELDS.items() if kind == "boolean"]


def babysitter_form() -> dict[str, Param]:
    """Return a DAG's params, which `TpuAdoptOperator` prefers to its arguments."""
    form = {
        name: Param(None, type=["string", "null"], title=title, description=text)
        for name, (title, text) in _TARGET_FIELDS.items()
    }
    for name, (title, kind) in _OPTION_FIELDS.items():
        text = WatchOptions.model_fields[name].description
        if name not in _SWITCHES:
            text = f"{text} If empty, a watch that is resumed keeps what it had."
        default = False if name in _SWITCHES else None
        form[name] = Param(default, type=[kind, "null"], title=title, description=text)
    return form


class TpuAdoptOperator(TpuConnectedOperator):
    """Saves a TPU's spec, or finds it saved, and claims the TPU for this run.

    :param name: The TPU, unless `watchdog` names it (templated).
    :param zone: Its zone. It is found when left out (templated).
    :param project_id: Its project (templated).
    :param options: As for `tpuflow babysit`: `watchdog`, `run`, `setup`, `stall`, `release`,
        `commands`, `secrets` and the rest. Paths are relative to the DAG's file.
    :param deferrable: Wait for a store that is down in the triggerer, not in a worker slot.
    """

    template_fields: Sequence[str] = (
        "name",
        "zone",
        "project_id",
        *TpuConnectedOperator.template_fields,
    )

    def __init__(
        self,
        *,
        name: str | None = None,
        zone: str | None = None,
        project_id: str | None = None,
        options: dict[str, Any] | None = None,
        deferrable: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.name = name
        self.zone = zone
        self.project_id = project_id
        self.options = options or {}
        WatchOptions().with_changes(self.options)  # A mistake shows when the DAG is parsed.
        self.deferrable = deferrable
        self._show_switches()
        # So that clearing the sensor begins the watch again.
        self.as_setup()  # type: ignore[no-untyped-call]

    def _show_switches(self) -> None:
        """The form starts with a switch as the options have it. Null leaves it to each task."""
        if not self.get_dag():
            return
        adopting = [task for task in self.dag.tasks if isinstance(task, TpuAdoptOperator)]
        for name in _SWITCHES:
            param = self.dag.params.get_param(name) if name in self.dag.params else None
            wanted = {bool(task.options.get(name)) for task in adopting}
            if param and True in wanted and param.schema.get("title") == _OPTION_FIELDS[name][0]:
                for params in (self.dag.params, *(task.params for task in self.dag.tasks)):
                    params[name] = True if wanted == {True} else None

    def execute(self, context: Context) -> dict[str, Any]:
        return self.execute_complete(context)

    def execute_complete(self, context: Context, event: object = None) -> dict[str, Any]:
        from tpuflow.store.database import StoreDown
        from tpuflow.tools.babysitter.claim import AlreadyWatched

        hook = self.hook
        holder = f"the Airflow run {context['run_id']} of {self.dag_id}"
        with bad_input_is_final(AlreadyWatched):
            hook.check_settings(self.executor or conf.get("core", "executor"))
            while True:
                try:
                    claim = asyncio.run(self._begin(hook, self._form(context), holder))
                    return {"key": claim.key, "holder": holder, "access": hook.arguments}
                except StoreDown as error:
                    self.say(f"will try again: {error}")
                pause = hook.settings.poll_interval * POLLS_BETWEEN_TRIES
                self._pause(pause, deferrable=self.deferrable)

    def _form(self, context: Context) -> dict[str, Any]:
        """A switch that shows as off is off, whatever the saved watch has."""
        params = context["params"]
        switches = {name: self.options.get(name, False) for name in _SWITCHES if name in params}
        return switches | {name: value for name, value in params.items() if value not in (None, "")}

    async def _begin(self, hook: TpuHook, form: dict[str, Any], holder: str) -> "Claim":
        from tpuflow.core.zones import parse_zone
        from tpuflow.provider.services import open_services
        from tpuflow.tools.babysitter.start import WatchTarget, begin

        zone = form.get("zone", self.zone)
        target = WatchTarget(
            form.get("name", self.name or "").strip(),
            form.get("project", self.project_id),
            zone and parse_zone(zone, allow_unlisted=True),
        )
        given = self.options | {name: form[name] for name in _OPTION_FIELDS if name in form}
        settings = hook.settings.model_copy(update={"project": hook.project})
        async with open_services(hook, self.say) as services:
            folder = Path(self.dag.fileloc).parent
            return await begin(replace(services, settings=settings), target, given, holder, folder)


class TpuBabysitSensor(TpuBaseOperator):
    """Keeps the TPU and its job alive, until the job is over or the watch is ended.

    Stopping the task leaves both running, and a later run carries on from there.

    :param adopt: The task that began the watch.
    :param deferrable: Wait in the triggerer, not in a worker slot.
    """

    ui_color = SENSOR_COLOR

    def __init__(
        self, *, adopt: TpuAdoptOperator, deferrable: bool = True, retries: int = 100, **kwargs: Any
    ) -> None:
        super().__init__(retries=retries, **kwargs)
        self.adopt_task_id = adopt.task_id
        self.deferrable = deferrable
        adopt.deferrable &= deferrable  # There may be no triggerer.
        self.set_upstream(adopt)

    def execute(self, context: Context) -> str:
        return self.execute_complete(context, None)

    def execute_complete(self, context: Context, event: dict[str, Any] | None) -> str:
        from tpuflow.tools.babysitter.claim import AlreadyWatched

        self.repeat_output(event)
        watch = context["ti"].xcom_pull(task_ids=self.adopt_task_id)
        with bad_input_is_final(AlreadyWatched):
            if not watch:
                raise BadInput(f"This run has no watch. Clear {self.adopt_task_id}.")
            state = {**watch, "memory": (event or {}).get("memory", "{}")}
            hook = TpuHook.from_stored(state["access"])
            ending = asyncio.run(self._act(hook, state))
        if ending is None:
            self.defer_to(TpuBabysitTrigger(state), event)
        with suppress(TryAgain):  # A retry would find no watch, and so lose the verdict.
            _claim(hook, state).give_back()
        if not ending.ok:
            raise AirflowFailException(ending.message)
        self.say(ending.message)
        return ending.message

    async def _act(self, hook: TpuHook, state: dict[str, Any]) -> "Ending | None":
        """Return None if the task should defer. Updates the memory in `state`, for the trigger."""
        from tpuflow.provider.services import open_services
        from tpuflow.tools.babysitter.run import Ending, babysit
        from tpuflow.tools.babysitter.watches import WatchChanged, WatchEnded

        if not self.deferrable:
            async with open_services(hook, self.say) as services:
                return await babysit(services, _claim(hook, state))
        try:
            async with _open_babysitter(hook, state, self.say) as babysitter:
                ending = await babysitter.act()
                await babysitter.end_commands()
                return ending
        except WatchEnded as ended:
            return Ending(True, str(ended))
        except WatchChanged:
            return None
        except TryAgain as error:  # The trigger waits, which costs no retry.
            self.say(f"will try again: {error}")
            return None


class TpuBabysitTrigger(TpuTrigger):
    """Watches a babysat TPU. Its state adds the watch's `key` and the claim's `holder`."""

    engine_module = "tpuflow.tools.babysitter.run"

    async def wait_for_a_step(self) -> str:
        hook, state = await self.load_hook(), dict(self.state)
        logged = ""
        while True:
            try:
                async with _open_babysitter(hook, state, self.say) as babysitter:
                    await babysitter.wait()
            except TryAgain as error:
                if str(error) != logged:
                    self.say(f"will try again: {(logged := str(error))}")
                await asyncio.sleep(hook.settings.poll_interval)
                continue
            except TpuflowError:
                pass  # The task will get the same error, and handle it.
            return str(state["memory"])

    async def on_kill(self) -> None:
        """Let another babysitter in at once. A trigger that has only moved claims it again."""
        hook = await self.load_hook()
        await asyncio.to_thread(_claim(hook, self.state).give_back)


def _claim(hook: TpuHook, state: dict[str, Any]) -> "Claim":
    from tpuflow.tools.babysitter.claim import Claim

    return Claim(hook.settings, state["key"], state["holder"])


@asynccontextmanager
async def _open_babysitter(
    hook: TpuHook, state: dict[str, Any], log: Callable[[str], None]
) -> AsyncIterator["Babysitter"]:
    from tpuflow.engine.memory import Memory
    from tpuflow.provider.services import open_services
    from tpuflow.tools.babysitter.run import open_watch

    memory = Memory.model_validate_json(state["memory"])
    try:
        async with (
            open_services(hook, log) as services,
            open_watch(services, _claim(hook, state), memory) as babysitter,
        ):
            yield babysitter
    finally:
        state["memory"] = memory.model_dump_json()
