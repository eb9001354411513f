"""Starting a watch: resume the saved one, adopt the TPU that exists, or plan the first."""

import time
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from tpuflow.backends.inventory import FoundTpu
from tpuflow.cloud.faults import CloudError
from tpuflow.core.durations import MINUTE, format_duration
from tpuflow.core.errors import BadInput, TpuflowError, nearest
from tpuflow.core.journal import Began, Event, Journal, ReleaseAsked
from tpuflow.core.lifecycle.attaching import attach
from tpuflow.core.lifecycle.ownership import Ownership, ownership
from tpuflow.core.names import LeaseLabels, Owner
from tpuflow.core.observation import Phase
from tpuflow.core.plan import Budgets, Plan, Watch
from tpuflow.core.progress import Progress
from tpuflow.core.tpu import MAX_LABELS, Place
from tpuflow.engine.planning import check_steps
from tpuflow.engine.services import Services
from tpuflow.settings import Settings
from tpuflow.tools.babysitter import job
from tpuflow.tools.babysitter.claim import Claim
from tpuflow.tools.babysitter.options import WatchOptions
from tpuflow.tools.babysitter.watchdog import Watchdog
from tpuflow.tools.babysitter.watches import (
    SavedWatch,
    WatchRecord,
    find_watch,
    only_zone,
    watch_key,
)

#: How long the API may fail before a watch that has saved nothing yet gives up.
PATIENCE = 5 * MINUTE


@dataclass(frozen=True)
class WatchTarget:
    name: str
    project: str | None
    zone: str | None


async def begin(
    services: Services,
    target: WatchTarget,
    given: dict[str, Any],
    holder: str,
    folder: Path,
) -> Claim:
    """Save the watch and claim it.

    :param given: The options that were given, which replace a saved watch's.
    :param folder: What their paths are relative to.
    """
    given = _with_absolute_paths(given, folder)
    deadline = services.now() + PATIENCE
    while True:
        try:
            return await _WatchStarter(services, given, holder).of(target)
        except CloudError as error:
            passing = error.fault.kind.is_transient
            if not passing or services.now() > deadline:
                raise
            services.log(f"will try again: {error}")
            await services.sleep(services.settings.poll_interval)


def target_of(settings: Settings, target: WatchTarget, watchdog: Watchdog | None) -> WatchTarget:
    """A watchdog file says which TPU it is about. What else was given must agree."""
    project = target.project or settings.project
    if watchdog:
        name, zone = watchdog.name, watchdog.tpu.zones[0]
        if target.zone not in (None, zone) or target.name not in ("", name):
            raise BadInput(f"The watchdog file is about {name} in {zone}. Leave out name and zone.")
        if target.project and watchdog.tpu.project not in (None, target.project):
            raise BadInput(f"The watchdog file is about the project {watchdog.tpu.project}.")
        target, project = WatchTarget(name, None, zone), watchdog.tpu.project or project
    if not target.name:
        raise BadInput("Give the name of a TPU, or a watchdog file.")
    if not project:
        raise BadInput("No Google Cloud project. Set TPUFLOW_PROJECT, or PROJECT_ID in the file.")
    return replace(target, project=project)


class _WatchStarter:
    def __init__(self, services: Services, given: dict[str, Any], holder: str) -> None:
        self._services, self._cloud, self._holder = services, services.cloud, holder
        self._given = given
        self._found: FoundTpu | None = None

    async def of(self, target: WatchTarget) -> Claim:
        watchdog = job.read_watchdog(
            WatchOptions().with_changes(self._given), self._services.resolve_secret
        )
        key = await self._key_of(
            target_of(self._services.settings, target, watchdog), must_exist=not watchdog
        )
        settings = self._services.settings
        claim, entry = Claim(settings, key, self._holder), WatchRecord(settings, key)
        claim.take()
        try:
            entry.write(await self._watch(key, entry.read()))
        except BaseException:
            claim.give_back()
            raise
        return claim

    async def _key_of(self, target: WatchTarget, *, must_exist: bool) -> str:
        name, project = target.name, target.project
        assert project
        if saved := find_watch(self._services.settings, project, target.zone, name):
            return saved
        zone = target.zone or await self._zone_of(project, name)
        found = self._found = await self._cloud.describe(project, zone, name)
        if found:
            found.refuse_pods("which their test replaces by itself. See its `max_preemptions`.")
        if must_exist and not found:
            raise BadInput(f"There is no TPU {name} in {zone} of {project}, and no saved watch.")
        return watch_key(project, zone, found.name if found else name)

    async def _zone_of(self, project: str, name: str) -> str:
        inventory = await self._cloud.list(project)
        entries = inventory.rows
        if zones := {e.zone for e in entries if name in (e.name, e.queued_resource)}:
            return only_zone(name, zones)
        inventory.check()
        if inventory.unreachable:
            silent = ", ".join(inventory.unreachable)
            raise TpuflowError(f"{name} was not found, but {silent} did not answer. Give its zone.")
        hint = nearest(name, (entry.name for entry in entries))
        raise BadInput(f"There is no TPU, saved watch or file {name} in {project}.{hint}")

    async def _watch(self, key: str, saved: SavedWatch | None) -> SavedWatch:
        if saved and await self._is_about_another_tpu(saved):
            self._services.log("the saved watch was of an earlier TPU of this name, and is dropped")
            saved = None
        options = (saved.options if saved else WatchOptions()).with_changes(self._given)
        watchdog = job.read_watchdog(options, self._services.resolve_secret)
        if not watchdog and (options.startup_script or options.secrets_in_metadata):
            raise BadInput("startup_script and secrets_in_metadata need a watchdog file.")
        secret_metadata = job.secret_metadata(options, watchdog)
        plan, journal = (saved.plan, saved.journal) if saved else await self._first(key, watchdog)
        place = _as_written(plan.places[0], watchdog) if watchdog else plan.places[0]
        watch = Watch(
            release=options.release,
            startup_is_job=job.startup_is_job(options, watchdog),
            secret_metadata=secret_metadata,
        )
        steps = job.steps_of(options, place.tpu, watchdog)
        check_steps(steps, job.Secrets(options, place.tpu, self._services.resolve_secret))
        if dropped := {step.name for step in journal.steps} - {step.name for step in steps}:
            raise BadInput(f"The saved watch has a {min(dropped)} step. Drop it with --forget.")
        if Progress(journal).ended:  # Only the release is left, which gets its full time again.
            journal = journal.with_event(ReleaseAsked(at=self._services.now()))
        changes = {"places": (place,), "budgets": _budgets(options), "watch": watch}
        plan, journal = plan.model_copy(update=changes), Journal(steps=steps, events=journal.events)
        self._services.log(_describe(plan, journal, options, watchdog, resumed=bool(saved)))
        return SavedWatch(options, plan, journal)

    async def _is_about_another_tpu(self, saved: SavedWatch) -> bool:
        seen = await self._cloud.observe(saved.plan.places[0], saved.plan.name)
        if seen.phase in (Phase.ABSENT, Phase.UNKNOWN, Phase.DELETING):
            return False
        return ownership(saved.plan, Progress(saved.journal), seen) is Ownership.FOREIGN

    async def _first(self, key: str, watchdog: Watchdog | None) -> tuple[Plan, Journal]:
        project, zone, name = key.split("/")
        found = self._found or await self._cloud.describe(project, zone, name)
        if found and watchdog and found.place.tpu.accelerator != watchdog.tpu.accelerator:
            self._services.log(f"{name} is a {found.place.tpu.accelerator} until it is recreated")
        if found:
            place = found.place
        elif watchdog:
            place = Place(project=project, zone=zone, tpu=watchdog.tpu)
        else:
            raise BadInput(f"{name} is gone, so there is no spec to save.")
        now, (deployment, _) = time.time(), self._services.settings.identity()
        plan = Plan(
            owner=Owner(deployment=deployment, dag="babysit", run=f"{project}/{zone}", test=name),
            name=name,
            generation=int(now * 1000),
            places=(place,),
            date=datetime.fromtimestamp(now, UTC).date(),
        )
        adoption = _adoption(found, now) if found else ()
        return plan, Journal(events=(Began(at=now), *adoption))


def _adoption(found: FoundTpu, now: float) -> tuple[Event, ...]:
    lease = LeaseLabels.read(found.status.labels)
    if lease and lease.expires_at is not None:
        raise BadInput(f"{found.name} has an expiry, so it is not meant to be kept alive.")
    if (count := len(found.place.tpu.labels)) > MAX_LABELS:
        raise BadInput(
            f"{found.name} has {count} labels, and only {MAX_LABELS} fit beside tpuflow's own."
        )
    return attach(found.place.zone, found.status, now, f"adopted {found.name}")


def _as_written(place: Place, watchdog: Watchdog) -> Place:
    """The file describes every TPU from now on. The names stay those of the one that exists."""
    if watchdog.tpu.places(place.project)[0].backend != place.backend:
        raise BadInput(f"{watchdog.name} is on another backend than the file says. It is {place}.")
    tpu = watchdog.tpu.model_copy(update={"slices": place.tpu.slices})
    return place.model_copy(update={"tpu": tpu, "node_fields": {}})


def _budgets(options: WatchOptions) -> Budgets:
    return Budgets(
        queue=options.queue_timeout,
        preemptions=options.max_preemptions,
        repair=options.repair_timeout,
        restarts=options.restarts,
        admission=None,
        connect=None,
        setup=None,
        run=None,
        unreachable=None,
    )


def _with_absolute_paths(given: dict[str, Any], folder: Path) -> dict[str, Any]:
    """A watch may be resumed from any folder."""

    def absolute(path: str) -> str:
        return str((folder / Path(path).expanduser()).resolve())

    options = WatchOptions().with_changes(given)
    paths = {"watchdog": options.watchdog, "startup_script": options.startup_script}
    files = {"files": [absolute(path) for path in options.files]} if options.files else {}
    return given | {name: absolute(path) for name, path in paths.items() if path} | files


def _describe(
    plan: Plan, journal: Journal, options: WatchOptions, watchdog: Watchdog | None, *, resumed: bool
) -> str:
    adopted = "adopted, and saved the spec of" if Progress(journal).hold else "will create"
    lines = [f"{'resuming the watch of' if resumed else adopted} {plan.name}: {plan.places[0]}"]
    if watchdog and watchdog.script:
        role = "runs before the job" if options.run else "is the job"
        lines.append(f"the startup script {watchdog.script} {role}")
    elif watchdog and not options.run:
        has_job = any(step.kind == "work" for step in journal.steps)
        what = "TRAIN_CMD is run over SSH" if has_job else "there is no job"
        lines.append(f"no startup script was given or found, so {what}")
    lines += [f"warning: {warning}" for warning in (watchdog.warnings if watchdog else ())]
    return "\n".join([*lines, f"options in force: {_in_force(options)}"])


def _in_force(options: WatchOptions) -> str:
    """Saved options count too. Scripts and variables are only named, as they may hold tokens."""
    given = options.model_dump(exclude_defaults=True)
    parts = [f"release {'on' if given.pop('release', False) else 'off'}"]
    for name, value in given.items():
        if name in ("run", "setup", "commands"):
            parts.append(name)
        elif isinstance(value, bool):
            parts.append(f"{name} on")
        elif isinstance(value, float):
            parts.append(f"{name} {format_duration(value)}")
        else:
            parts.append(f"{name} {' '.join(value) if isinstance(value, dict | tuple) else value}")
    return ", ".join(parts)
