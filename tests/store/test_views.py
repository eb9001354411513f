from tests.results.making import STEADY, make_journal, make_plan, night, run_night, run_nights
from tpuflow.core.journal import Leaked
from tpuflow.results.accepting import accept
from tpuflow.results.recording import record_result
from tpuflow.store.database import Store


def listed(store, dags=None):
    return [(result.test, result.outcome) for result in store.views.attention(dags)]


def test_attention_lists_what_is_unwell_with_the_worst_first(store, store_settings):
    outcomes = {
        "fixed": ["failed", "passed"],
        "known": ["failed", "failed"],
        "masked": ["failed", "no_capacity"],
        "new": ["passed", "timed_out"],
        "skipped": ["passed", "skipped"],
    }
    for test, nights in outcomes.items():
        for number, outcome in enumerate(nights):
            run_night(store_settings, number, 1, test=test, journal={"outcome": outcome})
    run_night(store_settings, -30, 1, test="retired", journal={"outcome": "failed"})
    run_night(store_settings, 1, 1, test="new", run="by-hand", overrides={"tier": "spot"})
    run_night(store_settings, 1, 1, test="stale", stale=True)
    leak = make_journal({"speed": 1}).with_event(Leaked(at=2000))
    record_result(store_settings, make_plan(0, test="zleak"), leak)
    run_night(store_settings, 1, 1, test="zleak")
    assert listed(store) == [
        ("zleak", "passed"),
        ("masked", "failed"),
        ("new", "timed_out"),
        ("known", "failed"),
        ("masked", "no_capacity"),
        ("stale", "passed"),
    ]


def test_a_chart_has_band_and_marks_and_acceptance_clears_attention(store, store_settings):
    last = run_nights(store_settings, [*STEADY, 80, 80])[-1]
    assert listed(store) == [("bench", "regressed")]
    accept(store, last, note="New kernel.", author="ops")
    assert listed(store) == []
    run_night(store_settings, 10, 80)
    [series] = store.views.series()
    chart = store.views.chart(series.id)
    assert (series.label, series.unit, series.better) == ("speed", "tok/s", "higher")
    assert [point.value for point in chart.points] == [*STEADY, 80, 80, 80]
    assert chart.points[8].low < chart.points[8].baseline == 100 < chart.points[8].high
    assert chart.points[10].baseline == 80
    assert [mark[:2] for mark in chart.marks] == [(night(8), "regressed"), (night(9), "accepted")]
    assert "-20.0%" in chart.marks[0].text
    assert chart.marks[1].text == "Accepted by ops: New kernel."


def test_the_grid_shows_each_nights_own_run_and_counts_all_cost(store, store_settings):
    run_night(store_settings, 0, 1, journal={"outcome": "failed"})
    rerun = run_night(store_settings, 0, 1, generation=2)
    run_night(store_settings, 0, 1, run="by-hand", overrides={"a": "b"}, journal={"at": 9})
    run_night(store_settings, 2, 1, journal={"outcome": "no_quota"})
    grid = store.views.grid(nights=3)
    assert grid.nights == [night(0), night(1), night(2)]
    cells = grid.rows["suite", "bench"]
    assert (cells[night(0)].run_id, cells[night(2)].outcome) == (rerun.id, "no_quota")
    assert night(1) not in cells
    assert grid.chip_hours == 4


def test_every_view_keeps_to_the_given_dags_and_realm(store, store_settings):
    hidden = run_night(store_settings, 0, 1, dag="hidden", stale=True)
    [key] = store.views.series_ids(hidden)
    elsewhere = Store(store.database, "emulator")
    for viewer, dags, sees in (
        (store, ["hidden"], True),
        (store, ["other"], False),
        (store, [], False),
        (elsewhere, None, False),
    ):
        answers = (
            viewer.views.attention(dags),
            viewer.views.grid(dags).rows,
            viewer.views.tests(dags),
            viewer.views.series(dags),
        )
        assert {bool(answer) for answer in answers} == {sees}
        by_id = viewer.views.chart(key), viewer.runs.get(hidden.id), viewer.runs.journal(hidden.id)
        assert {bool(answer) for answer in by_id} == {viewer is store}
