import json
from datetime import UTC, datetime

import pytest

from tests.results.making import make_journal, make_plan, night, ready, run_night
from tests.results.spending import (
    SEARCH,
    SPOT,
    ZONES,
    ask,
    call,
    journal_of,
    lose,
    planned,
    search_plan,
    trial,
    work,
)
from tpuflow.core import journal as j
from tpuflow.core.errors import BadInput
from tpuflow.core.experiments import Experiment, Refusal
from tpuflow.core.tpu import Tpu
from tpuflow.results.building import build_result
from tpuflow.results.experiments import pending_results
from tpuflow.results.recording import record_result, record_results
from tpuflow.results.search_usage import note_search
from tpuflow.results.usage import KEYS, total, usage
from tpuflow.store.database import Store

#: It waits 100 s for `max_tpus`. Then it queues in vain, is preempted elsewhere, and passes.
WANDERING = journal_of(
    j.Admitted(at=100),
    *(ask(100, 0), *lose(400, "no_capacity")),
    *(ask(400, 1), ready(420), work(420, 0)[0], *lose(1320, "preempted")),
    *(ask(1320, 2), ready(1360), *work(1360, 3160)),
)
#: The second test to run is preempted, and takes twice the time of the first.
SHARING = journal_of(
    *(ask(40, 0), ready(100), trial(100, 1), *work(100, 1000)),
    *(trial(1000, 2), work(1000, 0)[0], *lose(1900, "preempted")),
    *(ask(1900, 1), ready(1920), *work(1920, 2820)),
)
REFUSED = planned("refused", refusal=Refusal(outcome="skipped", reason="No build."))


def shared_plan(number=0):
    tests = (REFUSED, planned("first", owner="a"), planned("second", owner="b"))
    return make_plan(number, test="shared", tpu=SPOT, experiment=Experiment(tests=tests))


@pytest.fixture
def settings(settings):
    return settings.model_copy(update={"prices": {"v6e": 3.0, "v6e:spot": 2.0}})


def table(settings, by, *names):
    rows = usage(Store.open(settings), by)
    return {
        row.key[KEYS[by][by == "test"]]: pytest.approx([getattr(row, name) for name in names])
        for row in rows
    }


def save_as_released(settings, result, owner):
    Store.open(settings).runs.save(result.model_copy(update={"usage": None}), owner, j.Journal())


def test_each_zone_is_charged_its_own_part_and_none_the_wait_for_a_slot(settings):
    record_result(settings, make_plan(tpu=SPOT), WANDERING)
    names = ("runs", "cost", "queue_seconds", "typical_queue_seconds", "unserved")
    assert table(settings, "zone", *names, "preemptions_per_chip_hour") == {
        ZONES[0]: [0, 0, 300, None, 1, None],
        ZONES[1]: [0, 2, 20, 20, 0, 1],
        ZONES[2]: [1, 4, 40, 40, 0, 0],
    }


def test_a_night_without_capacity_shows_in_every_zone_that_was_asked(settings):
    refusals = [(ask(at, n), *lose(at + 1, "no_capacity")) for n, at in enumerate((10, 11, 12))]
    journal = journal_of(*sum(refusals, ()), outcome="no_capacity", end=313)
    record_result(settings, make_plan(tpu=SPOT), journal)
    assert table(settings, "zone", "queue_seconds", "unserved", "cost") == {
        zone: [101, 1, 0] for zone in ZONES
    }


def test_tiers_in_one_zone_have_rows_of_their_own(settings):
    places = (SPOT.places("p")[0], Tpu(accelerator="v6e-4", zones=ZONES[0]).places("p")[0])
    again = j.Requested(at=1000, place=1, zone=ZONES[0], number=2)
    lost = (ask(90, 0), ready(100), *lose(1000, "preempted"))
    journal = journal_of(*lost, again, ready(1100), *work(1100, 2000))
    record_result(settings, make_plan().model_copy(update={"places": places}), journal)
    rows = usage(Store.open(settings), "zone")
    found = [(row.key["tier"], row.cost, row.preemptions) for row in rows]
    assert found == [("on-demand", 3, 0), ("spot", 2, 1)]


def test_a_borrowed_tpu_costs_while_it_is_locked_and_is_no_request(settings):
    plan = make_plan(tpu=Tpu(existing="mine", zones=ZONES[0]))
    record_result(settings, plan, journal_of(ask(5, 0), ready(6), *work(100, 1000)))
    [row] = usage(Store.open(settings), "zone")
    assert row.key == {"zone": ZONES[0], "tier": "borrowed", "accelerator": "v6e-4"}
    assert (row.chip_hours, row.requests, row.queue_seconds) == (1, 0, 0)


def test_tests_on_one_tpu_count_its_waits_preemptions_and_cost_once(settings):
    record_results(settings, shared_plan(), SHARING)
    names = ("cost", "queue_seconds", "requests", "preemptions")
    assert table(settings, "test", *names) == {
        "refused": [0, 0, 0, 0],
        "first": [2, 60, 1, 0],
        "second": [4, 20, 1, 1],
    }
    assert table(settings, "zone", *names) == {
        None: [0, 0, 0, 0],
        ZONES[0]: [4, 60, 1, 1],
        ZONES[1]: [2, 20, 1, 0],
    }


def test_tests_that_share_a_tpu_which_never_came_count_its_request_once(settings):
    journal = journal_of(ask(10, 0), outcome="no_capacity", end=110)
    record_results(settings, shared_plan(), journal)
    whole = total(usage(Store.open(settings), "test"))
    assert (whole.runs, whole.queue_seconds, whole.unserved) == (3, 100, 1)


@pytest.mark.parametrize("kind", ["compare", "bisect"])
def test_a_search_counts_once_under_the_test_that_it_was_about(settings, kind):
    plan, store = search_plan(3, kind, owner="kernels"), Store.open(settings)
    note_search(settings, plan, "suite", "filed-as")
    assert usage(store, "test") == []
    for _ in range(2):
        assert record_results(settings, plan, SEARCH) == []
    [row] = usage(store, "test", ["suite"], night(3), night(3))
    assert (row.key, row.runs, row.searches) == ({"dag": "suite", "test": "filed-as"}, 1, 1)
    assert table(settings, "owner", "cost") == {"kernels": [2]}
    assert usage(store, "test", [f"tpu_{kind}"]) == usage(store, "test", None, night(4)) == []


def test_a_search_survives_a_store_that_is_down_and_says_so(settings, caplog):
    (settings.home / "tpuflow.db").mkdir(parents=True)
    assert record_results(settings, search_plan(0, "compare"), SEARCH) == []
    assert "cost of this comparison or bisection is not stored" in caplog.text


def test_an_earlier_releases_result_is_split_by_its_timeline(settings):
    plan = make_plan(tpu=SPOT)
    save_as_released(settings, build_result(settings, plan, WANDERING, None, 0), plan.owner)
    assert table(settings, "zone", "runs", "cost", "requests", "unserved", "preemptions") == {
        ZONES[0]: [0, 0, 1, 1, 0],
        ZONES[1]: [0, 2, 1, 0, 1],
        ZONES[2]: [1, 4, 1, 0, 0],
    }


def test_a_timeline_does_not_make_the_wait_for_a_turn_a_queue(settings):
    for entry in pending_results(settings, shared_plan(), SHARING, None, 0):
        save_as_released(settings, entry.result, entry.owner)
    found = table(settings, "test", "queue_seconds", "requests", "preemptions")
    assert found["second"] == [20, 1, 1]


def test_all_money_counts_and_every_grouping_has_the_same_total(store_settings, store):
    settings = store_settings
    results = [
        run_night(settings, 0, 100),
        run_night(settings, 0, 100, generation=2),
        run_night(settings, 1, 100, overrides={"env.A": "\0"}, test_owner="a"),
        run_night(settings, 1, 100, run="cli__1", dag="other"),
        record_result(settings, make_plan(2, tpu=SPOT), WANDERING),
        run_night(settings, 3, 100, journal={"accelerator": "v9z-4"}),
        *record_results(settings, shared_plan(4), SHARING),
    ]
    store.runs.exclude(results[1], "A bad link.")
    plan = make_plan(5, tpu=SPOT)
    results.append(build_result(settings, plan, WANDERING, None, 0))
    save_as_released(settings, results[-1], plan.owner)
    run_night(settings.model_copy(update={"realm": "other"}), 0, 100)
    first, *others = (total(usage(store, by)).to_json() for by in KEYS)
    assert others == [pytest.approx(first)] * 3
    assert (first["runs"], first["unpriced"], first["preemptions"]) == (len(results), 1, 3)
    assert first["cost"] == pytest.approx(sum(result.cost or 0 for result in results))
    assert usage(store, "night", dags=[]) == []


def test_an_unknown_price_is_said_and_not_counted_as_zero(settings):
    run_night(settings, 0, 100)
    run_night(settings, 0, 100, test="new", journal={"accelerator": "v9z-4"})
    lines = call(settings, "usage", "--by", "test", "--until", night(0)).stdout.splitlines()
    costs = {line.split()[0]: line.split()[3] for line in lines[2:5]}
    assert costs == {"bench": "$3.00", "new": "?", "total": "$3.00+"}
    assert "leaves out 1 run with no known price" in lines[-1]


def test_the_command_shows_the_last_thirty_nights(settings):
    today = (datetime.now(UTC).date() - night(0)).days
    for number in (today - 31, today - 28, today):
        run_night(settings, number, 100)
    found = json.loads(call(settings, "usage", "--json").stdout)
    assert [row["night"] for row in found["rows"]] == [str(night(today - 28)), str(night(today))]
    assert found["total"]["cost"] == 6


def test_a_name_stays_text_in_the_table(settings):
    record_result(settings, make_plan(test_owner="[red]a\x1b[2J"), make_journal({"speed": 1}))
    shown = call(settings, "usage", "--by", "owner", "--since", night(0)).stdout
    assert "[red]a\ufffd[2J" in shown


def test_a_wrong_dag_or_period_is_explained(settings):
    run_night(settings, 0, 100)
    assert "Did you mean 'suite'?" in call(settings, "usage", "--dag", "siute").stdout
    with pytest.raises(BadInput, match="is after --until"):
        call(settings, "usage", "--since", night(2), "--until", night(1))
