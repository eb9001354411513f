from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.results.making import (
    STEADY,
    STEPS,
    make_journal,
    make_plan,
    night,
    ready,
    run_night,
    run_nights,
)
from tpuflow.core import journal as j
from tpuflow.core.errors import BadInput
from tpuflow.core.metrics import Measurement
from tpuflow.core.outcomes import Fault
from tpuflow.core.tpu import Tpu
from tpuflow.results.accepting import accept
from tpuflow.results.recording import record_result
from tpuflow.store.database import Store
from tpuflow.store.runs import Selection


def stored(settings):
    return list(Store.open(settings).runs.find(Selection()))


def history(settings):
    views = Store.open(settings).views
    return [point.value for one in views.series() for point in views.chart(one.id).points]


def test_a_regression_names_its_size_first_night_and_versions(store_settings):
    run_nights(store_settings, STEADY, journal={"versions": {"jax": "1", "os": "x"}})
    first = run_night(store_settings, 8, 80, journal={"versions": {"jax": "2", "os": "x"}})
    second = run_night(store_settings, 9, 80, journal={"versions": {"jax": "3", "os": "x"}})
    assert (first.outcome, first.ok, first.known_since) == ("regressed", False, None)
    assert second.known_since == night(8)
    assert second.reason == (
        "speed is 80 tok/s, -20.0% from the baseline of 100, since 2026-03-09. "
        "Changed then: jax 1 -> 2."
    )
    assert stored(store_settings)[0] == second


def test_a_second_metric_regressing_is_a_new_failure(settings):
    metrics = {"a": {"min": 5}, "b": {"min": 5}}
    nights = [{"a": 1, "b": 9}, {"a": 1, "b": 9}, {"a": 1, "b": 1}]
    results = run_nights(settings, nights, metrics=metrics)
    assert [result.known_since for result in results] == [None, night(0), None]


@pytest.mark.parametrize(
    ("values", "metrics", "outcome", "words"),
    [
        ({"speeds": 1}, {"speed": {}}, "failed", "'speed' was not reported. Did you mean 'speeds'"),
        ({"steps": 0, "speed": 9}, {"steps": {"counter": True}}, "failed", "'steps' is 0"),
        ({"ms": 51}, {"ms": {"max": 50}}, "regressed", "above the maximum of 50"),
        ({"ms": 50}, {"ms": {"max": 50}}, "passed", ""),
    ],
)
def test_declared_metrics_decide_the_outcome(settings, values, metrics, outcome, words):
    result = run_night(settings, 0, values, metrics=metrics)
    assert (result.outcome, result.ok) == (outcome, outcome == "passed")
    assert words in result.reason
    assert bool(history(settings)) == (outcome != "failed")


@pytest.mark.parametrize(
    "unlike",
    [
        {"journal": {"outcome": "failed"}},
        {"journal": {"accelerator": "v6e-8"}},
        {"tpu": Tpu(accelerator="v6e-4", zones=["us-east5-b"], slices=2)},
        {"overrides": {"model": "other"}},
        {"dag": "other"},
        {"test": "other"},
    ],
    ids=str,
)
def test_only_like_runs_make_a_baseline(settings, unlike):
    run_nights(settings, STEADY[:5], **unlike)
    assert run_night(settings, 9, 50).metrics[0].verdict == "no_baseline"


def test_realms_and_dimensions_do_not_mix(settings):
    run_nights(settings, STEADY)
    emulated = settings.model_copy(update={"realm": "emulator"})
    other = [Measurement(name="speed", value=50, dimensions={"rate": "4"})]
    assert run_night(emulated, 8, 50).metrics[0].verdict == "no_baseline"
    assert run_night(settings, 8, other).metrics[0].verdict == "no_baseline"
    assert run_night(settings, 9, 50, overrides={"a": "b"}).outcome == "regressed"


def test_a_backfilled_night_is_compared_with_the_nights_before_it(store_settings):
    run_nights(store_settings, STEADY)
    run_nights(store_settings, [150] * 6, first=9)
    backfilled = run_night(store_settings, 8, 100, journal={"at": 10**6})
    assert (backfilled.outcome, backfilled.metrics[0].baseline) == ("passed", 100)


def test_undeclared_numbers_of_a_report_gate_only_if_they_are_headlines(settings):
    def report(tail, throughput):
        return [
            Measurement(name="p99_itl_ms", value=tail, better="lower"),
            Measurement(name="output_throughput", value=throughput, better="higher"),
        ]

    run_nights(settings, [report(10, 10)] * 5, metrics={})
    tail = run_night(settings, 5, report(20, 10), metrics={})
    assert (tail.outcome, tail.metrics[0].verdict) == ("passed", "regressed")
    assert run_night(settings, 6, report(10, 5), metrics={}).outcome == "regressed"


def test_retries_and_concurrent_writers_store_one_result(store, store_settings):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda n: run_night(store_settings, 0, n, generation=n), [2, 1, 3, 3, 1, 2]))
    assert [result.generation for result in stored(store_settings)] == [3]
    assert history(store_settings) == [3]


def test_a_longer_journal_updates_the_result_and_a_shorter_one_does_not(store_settings):
    plan = make_plan(quarantined=True)
    leaked = make_journal({}).with_event(j.Leaked(at=2000))
    result = record_result(store_settings, plan, leaked)
    assert (result.outcome, result.ok) == ("failed", False)
    assert plan.name in result.reason
    assert record_result(store_settings, plan, leaked.with_event(j.Released(at=3000))).ok
    record_result(store_settings, plan, leaked)
    assert [result.leaked for result in stored(store_settings)] == [False]


def test_any_log_text_can_be_stored(store_settings):
    text = "nul \0, quote ', 100% é"
    run_night(store_settings, 0, 1, journal={"outcome": "failed", "message": text})
    assert stored(store_settings)[0].reason == text


def test_results_wait_for_a_store_that_is_down(settings, postgres):
    settings = type(settings)(home=settings.home, database_url=postgres.new_database())
    run_nights(settings, STEADY)
    postgres.stop()
    try:
        waiting = run_night(settings, 8, 80)
        bounded = run_night(settings, 8, 1, test="b", metrics={"speed": {"min": 2}})
    finally:
        postgres.start()
    assert (waiting.stored, waiting.metrics[0].verdict) == (False, "unjudged")
    assert "not compared with a baseline" in waiting.summary()
    assert bounded.outcome == "regressed"
    assert run_night(settings, 9, 80).known_since == night(8)
    assert len(stored(settings)) == 11
    assert list((settings.home / "spool/cloud").iterdir()) == []


def test_a_result_that_the_store_refuses_blocks_no_other(settings, postgres):
    settings = type(settings)(home=settings.home, database_url=postgres.new_database())
    assert not run_night(settings, 0, 1, generation=2**70).stored
    assert run_night(settings, 1, 1).stored
    assert len(list((settings.home / "spool/cloud").iterdir())) == 1


def test_a_waiting_result_that_the_driver_refuses_blocks_no_other(settings):
    blocker = settings.home / "tpuflow.db"
    blocker.mkdir(parents=True)
    assert not run_night(settings, 0, 1, generation=2**70).stored
    assert not run_night(settings, 1, 1).stored
    blocker.rmdir()
    assert run_night(settings, 2, 1).stored
    assert [result.night for result in stored(settings)] == [night(2), night(1)]


def test_acceptance_ends_the_alert_and_guards_the_new_level(settings):
    store = Store.open(settings)
    last = run_nights(settings, [*STEADY, 90, 79, 81, 80.5])[-1]
    assert accept(store, last, note="Known.", author="ops") == {"speed": 80.5}
    after = run_nights(settings, [80, 60], first=12)
    assert [result.outcome for result in after] == ["passed", "regressed"]
    assert run_night(settings, 10, 81, generation=2).outcome == "regressed"


def test_acceptance_needs_a_note_and_a_regression_that_it_can_move(settings):
    store = Store.open(settings)
    good, bad = run_nights(settings, [9, 1], metrics={"speed": {"min": 2}})
    for result, note, words in ((good, "x", "no regr"), (bad, " ", "note"), (bad, "x", "`min`")):
        with pytest.raises(BadInput, match=words):
            accept(store, result, note=note, author="ops")


def test_timeline_and_cost_follow_a_preemption(settings):
    events = (
        j.Began(at=0),
        j.Requested(at=0, place=0, zone="us-east5-b", number=1),
        ready(900),
        j.StepStarted(at=1000, step="run", attempt=1),
        j.Abandoned(at=1800, fault=Fault(kind="preempted", message="")),
        j.Called(at=1850, call="delete"),
        j.Requested(at=1900, place=1, zone="europe-west4-a", number=2),
        ready(2700),
        j.StepStarted(at=2710, step="setup", attempt=2),
        j.StepStarted(at=2800, step="run", attempt=2),
        j.Ended(at=4400, outcome="timed_out", message="Too slow."),
        j.Called(at=4500, call="delete"),
        j.Called(at=4600, call="delete"),
        j.Released(at=5000),
    )
    priced = settings.model_copy(update={"prices": {"v6e": 2, "v6e:spot": 1}})
    result = record_result(priced, make_plan(), j.Journal(steps=STEPS, events=events))
    assert [(span.kind, span.start, span.end) for span in result.timeline] == [
        ("queued", 0, 900),
        ("setup", 900, 1000),
        ("running", 1000, 1800),
        ("preempted", 1800, 1900),
        ("queued", 1900, 2700),
        ("setup", 2700, 2800),
        ("running", 2800, 4400),
    ]
    assert (result.chip_hours, result.cost) == (3, 6)
    assert (result.attempts, result.preemptions, result.zone) == (2, 1, "europe-west4-a")
    assert (result.outcome, result.reason) == ("timed_out", "Too slow.")


def test_a_borrowed_tpu_costs_only_while_it_is_held(settings):
    events = (ready(0), j.Prepared(at=3600), j.Vacated(at=4500), j.Released(at=9000))
    plan = make_plan(tpu=Tpu(existing="mine", zones=["us-east5-b"]))
    result = record_result(settings, plan, j.Journal(events=events))
    assert (result.outcome, result.chip_hours, result.accelerator) == ("cancelled", 1, "v6e-4")


def test_an_empty_journal_is_cancelled(settings):
    result = record_result(settings, make_plan(), j.Journal())
    assert (result.outcome, result.ok, result.attempts) == ("cancelled", False, 0)


def test_json_names_only_the_dimensions_that_tell_values_apart(settings):
    values = [
        Measurement(name="speed", value=1, dimensions={"model": "m", "rate": "4"}),
        Measurement(name="speed", value=2, dimensions={"model": "m", "rate": "8"}),
        Measurement(name="loss", value=3, dimensions={"model": "m"}),
    ]
    shown = run_night(settings, 0, values).to_json()
    assert shown["metrics"] == {"speed[rate=4]": 1, "speed[rate=8]": 2, "loss": 3}
    fixed = [shown[key] for key in ("test", "outcome", "attempts", "preemptions", "zone")]
    assert fixed == ["bench", "passed", 1, 0, "us-east5-b"]


def test_quarantine_does_not_excuse_a_test_that_was_cancelled(settings):
    result = record_result(settings, make_plan(quarantined=True), j.Journal())
    assert (result.outcome, result.ok) == ("cancelled", False)
