"""Carrying out a decision. Each action can be repeated, and none decides anything."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import singledispatchmethod

from tpuflow.cloud.faults import CloudError
from tpuflow.core import journal as j
from tpuflow.core.errors import StepRefused, TpuflowError, TryAgain
from tpuflow.core.lifecycle import Situation
from tpuflow.core.lifecycle import actions as a
from tpuflow.core.metrics import Readings
from tpuflow.core.outcomes import FaultKind, Outcome
from tpuflow.core.plan import Plan
from tpuflow.core.progress import Run
from tpuflow.core.steps import Step
from tpuflow.core.trials import Trial
from tpuflow.engine.errors import as_try_again
from tpuflow.engine.failures import LostRace
from tpuflow.engine.observer import Observer
from tpuflow.remote import WorkerGroup, warnings_about, wrap_startup_script

#: How long after a step's deadline the workers stop it by themselves, if we have not.
BACKSTOP_DELAY = 120


class Actor:
    def __init__(self, observer: Observer, record: Callable[[j.Event], Awaitable[None]]) -> None:
        self.observer, self.record = observer, record
        self.plan, self.services = observer.plan, observer.services
        self.slots = self.services.slots(self.services.settings)

    @property
    def worker_group(self) -> WorkerGroup:
        if self.observer.worker_group is None:
            raise TryAgain("the workers cannot be reached")
        return self.observer.worker_group

    @singledispatchmethod
    async def act(self, action: object, s: Situation) -> None:
        """Raises `TryAgain` if the action did not go through, or may not have."""
        raise NotImplementedError(action)

    @act.register
    async def _record(self, action: a.Record, s: Situation) -> None:
        await self.record(action.event)

    @act.register
    async def _take_slot(self, action: a.TakeSlot, s: Situation) -> None:
        assert self.plan.limit
        until = self.plan.expiry(s.queue_deadline)
        if await self.slots.take(self.plan.limit, self.plan.name, until, s.now):
            await self.record(j.Admitted(at=s.now))

    @act.register
    async def _close(self, action: a.Close, s: Situation) -> None:
        if self.plan.limit:
            await self.slots.give_back(self.plan.limit, self.plan.name)
        await self.record(j.Released(at=s.now))

    @act.register
    async def _create(self, action: a.Create, s: Situation) -> None:
        hold, plan = s.hold, self.plan
        labels = plan.labels
        if labels is None:
            labels = plan.owner.labels(plan.generation, hold.request.number, hold.expires_at)
        metadata = {**s.place.tpu.metadata, **self._secret_metadata()}
        if not s.place.has_pods:
            metadata["ssh-keys"] = self.observer.access.add_key(metadata.get("ssh-keys", ""), hold)
        if (script := metadata.get("startup-script")) and not s.policy.is_interactive:
            env, is_real = self._env(s.progress.attempt), not self.services.settings.api_is_local
            metadata["startup-script"] = wrap_startup_script(script, env, configure_apt=is_real)
        if plan.limit:
            with suppress(TryAgain):  # The slot is held already; this only extends it.
                await self.slots.take(plan.limit, plan.name, hold.expires_at, s.now)
        wait = action.valid_until and action.valid_until - s.now
        await self.record(j.Called(at=self.services.now(), call="create"))
        try:
            backend = self.services.cloud.backend(s.place)
            operation = await backend.ensure(s.place, s.name, labels, metadata, wait)
        except CloudError as error:
            if error.fault.kind is FaultKind.TRANSIENT:
                raise
            await self.record(j.Rejected(at=self.services.now(), fault=error.fault))
        else:
            now = self.services.now()
            await self.record(
                j.Accepted(at=now, operation=operation) if operation else j.PartMade(at=now)
            )

    def _secret_metadata(self) -> dict[str, str]:
        references = self.plan.watch.secret_metadata if self.plan.watch else {}
        try:
            return {
                key: self.services.resolve_secret(reference)
                for key, reference in references.items()
            }
        except StepRefused as error:
            raise TryAgain(str(error)) from None

    def _env(self, attempt: int, trial: Trial | None = None) -> dict[str, str]:
        """No two trials have one id, or the second could resume from the first's checkpoint.

        Nor may an older build overwrite what later tests read, though a test must find its needs'.
        """
        run_id = self._plan_of(trial).owner.tpu_name if trial else self.plan.name
        suite_run_id = self.plan.suite_run_id
        if trial and trial.is_repeat:
            run_id += f"-{trial.number}"
            suite_run_id += "" if trial.test.has_needs else f"-{trial.number}"
        return {
            "TPUFLOW_ATTEMPT": str(attempt),
            "TPUFLOW_DATE": self.plan.date.isoformat(),
            "TPUFLOW_RUN_ID": run_id,
            "TPUFLOW_SUITE_RUN_ID": suite_run_id,
        }

    def _plan_of(self, trial: Trial | None) -> Plan:
        return self.plan.of_test(trial.test) if trial else self.plan

    @act.register
    async def _delete(self, action: a.Delete, s: Situation) -> None:
        await self.record(j.Called(at=s.now, call="delete", message=action.reason))
        await self.remove(action, s)

    async def remove(self, action: a.Delete, s: Situation) -> None:
        place = self.plan.places[action.place]
        await self.services.cloud.backend(place).remove(
            place, self.plan.name, s.status(action.place)
        )

    @act.register
    async def _grant(self, action: a.Grant, s: Situation) -> None:
        await self.observer.access.grant(s, self.record)

    @act.register
    async def _revoke(self, action: a.Revoke, s: Situation) -> None:
        await self.observer.access.revoke(s, self.record)

    @act.register
    async def _lock(self, action: a.Lock, s: Situation) -> None:
        owner = self.plan.owner
        if not await self.worker_group.lock(
            action.until, f"{owner.test} of {owner.dag} ({owner.run})"
        ):
            raise LostRace(f"another test took {s.name} first")
        message = f"locked {s.name} for this test"
        await self.record(
            j.Prepared(at=self.services.now(), expires_at=action.until, message=message)
        )

    @act.register
    async def _launch(self, action: a.Launch, s: Situation) -> None:
        run = s.progress.running
        env = self._env(run.own_attempt, run.trial)
        try:
            # An earlier step may have saved its secret where this one prints it.
            steps = [*s.progress.steps, *(step for t in s.progress.trials for step in t.steps)]
            references = {ref for step in steps for ref in step.secrets.values()}
            values = {
                reference: self.services.resolve_secret(reference) for reference in references
            }
            await self.worker_group.launch(
                run.id(self.plan.generation),
                run.step,
                env,
                {name: values[reference] for name, reference in run.step.secrets.items()},
                mask=list(values.values()),
                kill_after=action.deadline and action.deadline - s.now + BACKSTOP_DELAY,
            )
        except StepRefused as error:
            message = f"{run.step.name} could not start: {error}"
            await self.record(j.StepFailing(at=s.now, outcome=Outcome.ERROR, message=message))
        else:
            await self.record(j.StepLaunched(at=self.services.now()))

    @act.register
    async def _stop(self, action: a.Stop, s: Situation) -> None:
        message = await self.stop(s.progress.running)
        await self.record(j.StepStopped(at=self.services.now(), message=message))

    @act.register
    async def _stop_others(self, action: a.StopOthers, s: Situation) -> None:
        """Nothing is journalled: the workers' own records tell when each ended."""
        run = s.progress.running
        self.services.log(f"the first worker is done, so {run.step.name} is stopped on the others")
        if missed := await self.worker_group.stop(run.id(self.plan.generation), run.step):
            raise TryAgain(f"workers {list(missed)} did not confirm that {run.step.name} stopped")

    async def stop(self, run: Run) -> str:
        """Workers that cannot be reached are cleared later: by the next launch, or at release."""
        if (worker_group := self.observer.worker_group) is None:
            return ""
        try:
            with as_try_again():
                missed = await worker_group.stop(run.id(self.plan.generation), run.step)
        except TryAgain as error:
            return f"could not stop {run.step.name}: {error}"
        where = f", but not on workers {list(missed)}" if missed else ""
        return f"stopped {run.step.name}{where}"

    @act.register
    async def _collect(self, action: a.Collect, s: Situation) -> None:
        run = s.progress.running
        readings, address = Readings(), None
        try:
            with as_try_again():
                readings, address = await self._save_outputs(run, action.outcome is Outcome.PASSED)
        except TpuflowError as error:
            trouble = f"its outputs could not be saved: {error}"
            if action.outcome is Outcome.PASSED:
                await self.record(j.Uncollected(at=self.services.now(), message=trouble))
                return
            self.services.log(f"{run.step.name} did not pass, and {trouble}")
        if unmasked := self._secret_warnings(run):
            readings = readings.model_copy(update={"warnings": (*readings.warnings, *unmasked)})
        await self.record(
            j.StepEnded(
                at=self.services.now(),
                step=run.step.name,
                attempt=run.attempt,
                outcome=run.step.failure if readings.problems else action.outcome,
                message=_describe_problems(run.step, readings, s) or action.reason,
                readings=readings,
                artifacts=address,
            )
        )

    def _secret_warnings(self, run: Run) -> list[str]:
        """The step's log has them too, so a secret that can no longer be read is let pass."""
        with suppress(TpuflowError), as_try_again():
            secrets = run.step.secrets.items()
            return warnings_about(
                {name: self.services.resolve_secret(secret) for name, secret in secrets}
            )
        return []

    async def _save_outputs(self, run: Run, passed: bool) -> tuple[Readings, str]:
        """A pass needs every worker's outputs. A failure stands with whatever can be had."""
        outputs = self.services.outputs(
            self.services.settings, lambda: self.services.cloud.credentials
        )
        run_id, plan = run.id(self.plan.generation), self._plan_of(run.trial)
        name = f"{run.step.name}-{run.own_attempt}"
        if run.trial and run.trial.is_repeat:
            name += f"-trial-{run.trial.number}"
        with outputs.scratch() as folder:
            if passed:
                if missed := await self.worker_group.collect(run_id, run.step, folder):
                    raise TryAgain(f"workers {list(missed)} did not send them")
                readings = await outputs.read(plan, run.step, folder)
            else:
                with suppress(TryAgain):
                    await self.worker_group.collect(run_id, run.step, folder)
                readings = await outputs.read_failed(plan, run.step, folder)
                if run.step.stack_interval and (stacks := await outputs.report_stacks(folder)):
                    self.services.log(f"where {run.step.name} was when it ended:\n{stacks}")
            return readings, await outputs.keep(plan, name, folder)

    @act.register
    async def _reset(self, action: a.Reset, s: Situation) -> None:
        await self.worker_group.reset()
        await self.record(action.event)

    @act.register
    async def _vacate(self, action: a.Vacate, s: Situation) -> None:
        await self.worker_group.vacate()
        await self.record(j.Vacated(at=self.services.now()))


def _describe_problems(step: Step, readings: Readings, s: Situation) -> str:
    """Steps may write files of the same name, as vLLM's loads do, so say whose file it is."""
    text = "\n".join(readings.problems)
    has_several = sum(each.kind == "work" for each in s.progress.steps) > 1
    return f"{step.name} failed: {text}" if text and has_several else text
