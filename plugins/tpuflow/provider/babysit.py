"""The babysitter in Airflow. Its spec and journal are in tpuflow's store, as for the CLI."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from airflow.sdk import Context, Param, conf
from airflow.sdk.exceptions import AirflowFailException

from tpuflow.core.babysitting import WatchOptions
from tpuflow.core.errors import BadInput, TpuflowError, TryAgain
from tpuflow.provider.base import TpuBaseOperator, TpuConnectedOperator, bad_input_is_final
from tpuflow.provider.hook import TpuHook
from tpuflow.provider.sensors import SENSOR_COLOR
from tpuflow.provider.trigger import TpuTrigger

if TYPE_CHECKING:
    from tpuflow.cloud.provisioner import CloudTpus
    from tpuflow.engine.babysitter.sitter import Babysitter, Ending
    from tpuflow.engine.babysitter.turns import Turn

_TARGET_FIELDS = {
    "name": "The TPU to adopt. Leave it empty with a watchdog file.",
    "zone": "Default: where the TPU is.",
    "project": "Default: the setting, then the connection's.",
}
# Local commands and secrets are left out: to trigger a DAG must not be to act on Airflow's hosts.
_OPTION_FIELDS = {
    "watchdog": "string",
    "run": "string",
    "setup": "string",
    "stall": "string",
    "heartbeat": "string",
    "restarts": "integer",
    "secrets_in_metadata": "boolean",
    "diagnostics": "boolean",
    "release": "boolean",
    "release_addresses": "boolean",
}


def babysitter_form() -> dict[str, Param]:
    """Return a DAG's params, which `TpuAdoptOperator` prefers to its arguments."""
    described = {name: ("string", text) for name, text in _TARGET_FIELDS.items()}
    for name, kind in _OPTION_FIELDS.items():
        described[name] = (kind, WatchOptions.model_fields[name].description or "")
    return {
        name: Param(None, type=[kind, "null"], description=text)
        for name, (kind, text) in described.items()
    }


class TpuAdoptOperator(TpuConnectedOperator):
    """Saves a TPU's spec, or finds it saved, and claims the TPU for this run.

    :param name: The TPU, unless `watchdog` names it (templated).
    :param zone: Its zone. It is found when left out (templated).
    :param project_id: Its project (templated).
    :param options: As for `tpuflow babysit`: `watchdog`, `run`, `setup`, `stall`, `release`,
        `commands`, `secrets` and the rest. Paths are relative to the DAG's file.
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
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.name = name
        self.zone = zone
        self.project_id = project_id
        self.options = options or {}
        WatchOptions().with_changes(self.options)  # A mistake shows when the DAG is parsed.
        # So that clearing the sensor begins the watch again.
        self.as_setup()  # type: ignore[no-untyped-call]

    def execute(self, context: Context) -> dict[str, Any]:
        from tpuflow.engine.babysitter.turns import AlreadyWatched

        hook = self.hook
        holder = f"the Airflow run {context['run_id']} of {self.dag_id}"
        form = {k: v for k, v in context["params"].items() if v not in (None, "")}
        with bad_input_is_final():
            hook.check_settings(self.executor or conf.get("core", "executor"))
            try:
                turn = asyncio.run(self._begin(hook, form, holder))
            except AlreadyWatched as error:
                raise AirflowFailException(str(error)) from None
        return {"key": turn.key, "holder": holder, "access": hook.arguments}

    async def _begin(self, hook: TpuHook, form: dict[str, Any], holder: str) -> "Turn":
        from tpuflow.core.zones import parse_zone
        from tpuflow.engine.babysitter.beginning import Target, begin
        from tpuflow.provider.worlds import open_world

        zone = form.get("zone", self.zone)
        target = Target(
            form.get("name", self.name or "").strip(),
            form.get("project", self.project_id),
            zone and parse_zone(zone, allow_unlisted=True),
        )
        given = self.options | {name: form[name] for name in _OPTION_FIELDS if name in form}
        settings = hook.settings.model_copy(update={"project": hook.project})
        async with open_world(hook, self.say) as world:
            cloud, folder = cast("CloudTpus", world.cloud), Path(self.dag.fileloc).parent
            return await begin(
                replace(world, settings=settings), cloud, target, given, holder, folder
            )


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
        self.set_upstream(adopt)

    def execute(self, context: Context) -> str:
        return self.execute_complete(context, None)

    def execute_complete(self, context: Context, event: dict[str, Any] | None) -> str:
        from tpuflow.engine.babysitter.turns import AlreadyWatched

        watch = context["ti"].xcom_pull(task_ids=self.adopt_task_id)
        with bad_input_is_final():
            if not watch:
                raise BadInput(f"This run has no watch. Clear {self.adopt_task_id}.")
            state = {**watch, "memory": (event or {}).get("memory", "{}")}
            hook = TpuHook(**state["access"])
            try:
                ending = asyncio.run(self._act(hook, state))
            except AlreadyWatched as error:
                raise AirflowFailException(str(error)) from None
        if ending is None:
            self.defer_to(TpuBabysitTrigger(state), event)
        with suppress(TryAgain):  # A retry would find no watch, and so lose the verdict.
            _turn(hook, state).give_back()
        if not ending.ok:
            raise AirflowFailException(ending.message)
        self.say(ending.message)
        return ending.message

    async def _act(self, hook: TpuHook, state: dict[str, Any]) -> "Ending | None":
        """Leaves in `state` what the trigger should remember."""
        from tpuflow.engine.babysitter.register import WatchChanged, WatchEnded
        from tpuflow.engine.babysitter.sitter import Ending, babysit
        from tpuflow.provider.worlds import open_world

        if not self.deferrable:
            async with open_world(hook, self.say) as world:
                return await babysit(world, cast("CloudTpus", world.cloud), _turn(hook, state))
        try:
            async with _open_sitter(hook, state, self.say) as sitter:
                ending = await sitter.act()
                await sitter.end_commands()
                return ending
        except WatchEnded as ended:
            return Ending(True, str(ended))
        except WatchChanged:
            return None


class TpuBabysitTrigger(TpuTrigger):
    """Watches a babysat TPU. Its state adds the watch's `key` and the claim's `holder`."""

    engine_module = "tpuflow.engine.babysitter.sitter"

    async def wait_for_a_step(self) -> str:
        hook, state = await self.load_hook(), dict(self.state)
        with suppress(TpuflowError):  # The task meets it too, and knows what to do.
            async with _open_sitter(hook, state, self.say) as sitter:
                await sitter.wait()
        return str(state["memory"])

    async def on_kill(self) -> None:
        """Let another babysitter in at once. A trigger that has only moved claims it again."""
        hook = await self.load_hook()
        await asyncio.to_thread(_turn(hook, self.state).give_back)


def _turn(hook: TpuHook, state: dict[str, Any]) -> "Turn":
    from tpuflow.engine.babysitter.turns import Turn

    return Turn(hook.settings, state["key"], state["holder"])


@asynccontextmanager
async def _open_sitter(
    hook: TpuHook, state: dict[str, Any], say: Callable[[str], None]
) -> AsyncIterator["Babysitter"]:
    from tpuflow.engine.babysitter.sitter import open_watch
    from tpuflow.engine.memory import Memory
    from tpuflow.provider.worlds import open_world

    memory = Memory.model_validate_json(state["memory"])
    try:
        async with (
            open_world(hook, say) as world,
            open_watch(world, cast("CloudTpus", world.cloud), _turn(hook, state), memory) as sitter,
        ):
            yield sitter
    finally:
        state["memory"] = memory.model_dump_json()
