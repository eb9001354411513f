"""Storing what a comparison or a bisection has used. A store that is down fails neither."""

import logging

from tpuflow.core.experiments import Bisect, Compare
from tpuflow.core.journal import Journal
from tpuflow.core.plan import Plan
from tpuflow.core.usage import SearchUsage
from tpuflow.results.artifacts import folder_of
from tpuflow.results.metering import meter
from tpuflow.settings import Settings
from tpuflow.store.database import Store, StoreDown
from tpuflow.store.spending import Spending

log = logging.getLogger(__name__)


def note_search(settings: Settings, plan: Plan, dag: str, test: str) -> None:
    """Say what a search is about, where it runs in a DAG of its own. Call it before it begins."""
    if search := _described(plan):
        try:
            _spending(settings).save_search(search.model_copy(update={"dag": dag, "test": test}))
        except StoreDown as error:
            log.warning(
                "The cost of this comparison or bisection may be listed under %s. %s",
                search.dag,
                error,
            )


def record_search(settings: Settings, plan: Plan, journal: Journal) -> None:
    """Repeatable. It does nothing for a lease that is no search."""
    if not (journal.events and (search := _described(plan))):
        return
    used = {"usage": meter(plan, journal, settings.prices), "ended_at": journal.events[-1].at}
    try:
        spending = _spending(settings)
        spending.save_search((spending.search(search.folder) or search).model_copy(update=used))
    except StoreDown as error:
        log.warning("The cost of this comparison or bisection is not stored. %s", error)


def _described(plan: Plan) -> SearchUsage | None:
    if not (plan.experiment and isinstance(plan.experiment.strategy, Compare | Bisect)):
        return None
    strategy, test = plan.experiment.strategy, plan.experiment.tests[0]
    return SearchUsage(
        kind=strategy.kind,
        dag=(isinstance(strategy, Bisect) and strategy.dag) or plan.owner.dag,
        test=test.name,
        owner=test.owner,
        night=plan.date,
        folder=folder_of(plan.of_test(test)),
    )


def _spending(settings: Settings) -> Spending:
    store = Store.open(settings)
    return Spending(store.database, store.realm)
