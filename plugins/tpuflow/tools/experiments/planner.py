"""From tests and their builds to a lease's plan, for Airflow and the terminal alike."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any

from tpuflow.core.builds import Build
from tpuflow.core.durations import MINUTE
from tpuflow.core.errors import BadInput
from tpuflow.core.experiments import CONFIRM_PAIRS, Confirm, Experiment, PlannedTest, Refusal
from tpuflow.core.journal import Journal
from tpuflow.core.names import Owner
from tpuflow.core.plan import Budgets, Limit, Plan
from tpuflow.core.secrets import Secret
from tpuflow.core.specs import LeaseSpec
from tpuflow.engine.planning import check_steps, plan_lease
from tpuflow.settings import Settings
from tpuflow.tools.experiments.costs import describe_most
from tpuflow.workloads import Job, build_job
from tpuflow.workloads.sharing import share_setups
from tpuflow.workloads.spec import TestSpec

#: Allowed for in the TPU's expiry: collecting one trial's outputs, and launching the next.
BETWEEN_TRIALS = 2 * MINUTE
#: With any other override, the last good build would be slow for a reason that the user chose.
OVERRIDES_THAT_CONFIRM = frozenset(
    {"tests", "image", "image.tag", "image.digest", "source.ref", "confirm", "bisect"}
    | {"zones", "tier", "existing", "tpu.zones", "tpu.tier", "keep_minutes"}
)


@dataclass(frozen=True)
class Request:
    """A test as one run wants it."""

    #: What its results are filed under.
    name: str
    spec: TestSpec
    build: Build = field(default_factory=Build)
    overrides: Mapping[str, str] = field(default_factory=dict)
    refusal: Refusal | None = None
    #: Its build did not come in time.
    stale: bool = False
    #: The suite gives it needs, though this run may have left them out of `spec`.
    has_needs: bool = False

    def planned(self, job: Job | None = None, **more: Any) -> PlannedTest:
        spec, usual = self.spec, Budgets()
        if job:
            more |= {"steps": job.steps, "metrics": job.metrics}
            more["setup_timeout"] = spec.setup_timeout or job.setup_timeout or usual.setup
            more["timeout"] = spec.timeout or job.timeout or usual.run
        return PlannedTest(
            name=self.name,
            build=self.build,
            overrides=dict(self.overrides),
            quarantined=spec.quarantined,
            owner=spec.owner,
            stale=self.stale or bool(self.build.image and self.build.image.stale),
            refusal=self.refusal,
            has_needs=self.has_needs or bool(spec.needs),
            **more,
        )


@dataclass(frozen=True)
class Planner:
    settings: Settings
    #: The lease's.
    owner: Owner
    project: str | None
    night: date
    limit: Limit | None
    resolve_secret: Callable[[Secret], str]
    log: Callable[[str], None]
    rerun: bool = False
    #: Of the run whose failed tests this one repeats.
    earlier_suite_run_id: str | None = None

    def check(self, request: Request) -> Job:
        """Return its job, or raise `BadInput` if that could not start."""
        job = build_job(request.spec, request.build.image)
        for reader in job.readers:
            reader.check_installed()
        check_steps((step.at(request.build) for step in job.steps), self.resolve_secret)
        return job

    def plan(self, requests: Sequence[Request]) -> tuple[Plan, Journal]:
        first = requests[0]
        if len(requests) > 1 or first.refusal or needs_trials(first.spec):
            return self.in_turn(requests)
        return self.bare(first.spec, image=first.build.image, overrides=first.overrides)

    def bare(self, spec: LeaseSpec, **more: Any) -> tuple[Plan, Journal]:
        """A lease without trials. `more` is as for `plan_lease`."""
        if any(tpu.cluster for tpu in spec.tpu) and not isinstance(spec, TestSpec):
            raise BadInput("Pods on a `cluster` need an image to run. Use a TpuTest with `image`.")
        plan, journal = self._plan_lease(spec, **more)
        self._mention_unlisted_clusters(plan)
        return plan, journal

    def _plan_lease(self, spec: LeaseSpec, **more: Any) -> tuple[Plan, Journal]:
        more = {"limit": self.limit, "rerun": self.rerun, **more}
        plan, journal = plan_lease(spec, self.owner, self.project, self.night, **more)
        return plan.model_copy(update={"earlier_suite_run_id": self.earlier_suite_run_id}), journal

    def _mention_unlisted_clusters(self, plan: Plan) -> None:
        for cluster in dict.fromkeys(place.cluster for place in plan.places):
            if cluster and cluster not in self.settings.clusters_in(str(cluster.project)):
                self.log(
                    f"The setting `clusters` does not name {cluster}, "
                    "so `tpuflow list` and the sweeper may not see this Job."
                )

    def in_turn(self, requests: Sequence[Request]) -> tuple[Plan, Journal]:
        """The tests have been checked, and all that are not refused have the same `tpu`.

        Needs on other TPUs have ended, and are the caller's to refuse a test for.
        """
        running = [request for request in requests if not request.refusal]
        shared = share_setups([(request.spec, request.build) for request in running])
        jobs = dict(zip((request.name for request in running), shared, strict=True))
        tests = [
            request.planned(found.job, setup=found.key, confirm=self._confirm(request, found.job))
            if (found := jobs.get(request.name))
            else request.planned()
            for request in requests
        ]
        here = {request.name for request in requests}
        tests = [
            test.model_copy(update={"needs": tuple(n for n in request.spec.needs if n in here)})
            for test, request in zip(tests, requests, strict=True)
        ]
        setups = {each.key: each.setup for each in shared if each.key}
        if withheld := sorted({name for each in shared for name in each.withheld}):
            self.log(
                f"A shared setup runs without {', '.join(withheld)}, "
                "because its script does not mention them."
            )
        further = [test for test in tests if test.confirm for _ in range(2 * test.confirm.pairs)]
        plan, journal = self.lease(
            [request.spec for request in running or requests],
            Experiment(tests=tuple(tests), setups=setups),
            sum(test.longest_trial + BETWEEN_TRIALS for test in (*tests, *further)),
        )
        if further:
            most = describe_most(self.settings, plan, sum(test.longest_trial for test in further))
            self.log(f"Without preemptions, confirming takes up to {len(further)} runs: {most}.")
        return plan, journal

    def lease(
        self, specs: Sequence[LeaseSpec], experiment: Experiment, seconds: float
    ) -> tuple[Plan, Journal]:
        """Where the tests' budgets differ, the largest holds. Trials take `seconds` at most."""
        leases = [self._plan_lease(_without_job(spec)) for spec in specs]
        (plan, journal), budgets = leases[0], [dict(plan.budgets) for plan, _ in leases]
        self._mention_unlisted_clusters(plan)
        limited = [name for name, value in budgets[0].items() if value is not None]
        largest = {name: max(each[name] for each in budgets) for name in limited}
        first = next((test for test in experiment.tests if not test.refusal), None)
        if first:
            largest |= {"setup": first.setup_timeout, "run": first.timeout}
            largest["trials"] = max(seconds - first.longest_trial, 0)
        update = {"budgets": Budgets(**largest), "experiment": experiment}
        return plan.model_copy(update=update), journal

    def _confirm(self, request: Request, job: Job) -> Confirm | None:
        from tpuflow.results.baselines import plan_confirmation
        from tpuflow.results.recording import open_store
        from tpuflow.store.database import StoreDown

        wanted = request.spec.confirm
        if not (wanted and OVERRIDES_THAT_CONFIRM.issuperset(request.overrides)):
            return None
        if not job.may_regress:
            self.log(
                f"{request.name} has no metric with `better` set, so there is nothing to confirm."
            )
            return None
        owner = self.owner.model_copy(update={"test": request.name})
        pairs = CONFIRM_PAIRS if wanted is True else wanted
        try:
            found = plan_confirmation(
                open_store(self.settings), owner, self.night, job.metrics, pairs
            )
        except StoreDown as error:
            self.log(f"{request.name} cannot be confirmed tonight. {error}")
            return None
        base, build = found.base, request.build
        if base and (bool(base.commit), bool(base.image)) != (
            bool(build.commit),
            bool(build.image),
        ):
            # The test has gained or lost its source or its image since.
            found = found.model_copy(update={"base": None, "base_night": None})
        return found if found.baselines else None


def _without_job(spec: LeaseSpec) -> LeaseSpec:
    return LeaseSpec.model_construct(
        **{name: getattr(spec, name) for name in LeaseSpec.model_fields}
    )


def needs_trials(spec: LeaseSpec) -> bool:
    """Any other test is one list of steps, which tasks of the user's own can add to."""
    return isinstance(spec, TestSpec) and bool(spec.source or spec.confirm)
