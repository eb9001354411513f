"""A pass needs every number: of every worker, every report, and the end of the run."""

import json

import pytest

from tests.results.making import STEPS, make_journal, make_plan, run_night
from tests.results.test_readers import OURS, lines, problem, read, report, values
from tpuflow.core import journal as j
from tpuflow.core.steps import Report
from tpuflow.results.recording import record_result

SERVE = json.loads((OURS / "serve_ok.json").read_text())


def serve(length=128, **fields):
    return json.dumps(SERVE | {"total_input_tokens": 40 * length} | fields)


def read_all(folder, documents, kind="vllm-serve"):
    files = {f"output/r{number}.json": text for number, text in enumerate(documents)}
    return read(folder, files, reports=[Report(format=kind, path="r*.json")]).measurements


def ttfts(measurements):
    return [
        ({k: v for k, v in m.dimensions.items() if k != "request_rate"}, m.value)
        for m in measurements
        if m.name == "median_ttft_ms"
    ]


def test_each_prompt_length_of_a_glob_is_held_to_the_bound(tmp_path, settings):
    lengths = {128: 20, 1023: 90, 8000: 9000}
    found = read_all(tmp_path, [serve(n, median_ttft_ms=ttft) for n, ttft in lengths.items()])
    result = run_night(settings, 0, list(found), metrics={"median_ttft_ms": {"max": 1000}})
    assert result.outcome == "regressed"
    assert result.reason.startswith("median_ttft_ms[input_tokens=8000] is 9000 ms, above the max")
    assert [m[0]["input_tokens"] for m in ttfts(result.metrics)] == ["128", "1024", "8000"]


@pytest.mark.parametrize(
    ("other", "dimension"),
    [
        ({"model_id": "other"}, "model"),
        ({"total_output_tokens": 40 * 1024}, "output_tokens"),
        ({"total_output_tokens": 40 * 1024 - 7}, "output_tokens"),
        ({"backend": "openai-chat"}, "backend"),
        ({"tp": "4"}, "tp"),
    ],
    ids=str,
)
def test_unlike_reports_of_one_run_stay_apart(tmp_path, other, dimension):
    found = read_all(tmp_path, [serve(median_ttft_ms=1), serve(median_ttft_ms=9, **other)])
    assert [(list(m[0]), m[1]) for m in ttfts(found)] == [([dimension], 1), ([dimension], 9)]


def test_repeats_of_one_load_are_one_series(tmp_path):
    repeats = [serve(median_ttft_ms=n, total_output_tokens=1280 + n, date=str(n)) for n in range(3)]
    assert ttfts(read_all(tmp_path, repeats)) == [({}, 1)]


@pytest.mark.parametrize("ttft", [(20, 90, 9000), (9000, 20, 90, 30, 40, 50)])
def test_each_report_is_held_to_the_bound_though_none_says_what_differs(tmp_path, settings, ttft):
    metrics = {"median_ttft_ms": {"max": 1000}}
    files = {f"output/r{n}.json": serve(median_ttft_ms=value) for n, value in enumerate(ttft)}
    reports = [Report(format="vllm-serve", path="r*.json")]
    found = read(tmp_path, files, reports=reports, **metrics).measurements
    result = run_night(settings, 0, list(found), metrics=metrics)
    assert result.outcome == "regressed"
    assert result.reason.startswith("median_ttft_ms is 9000 ms, above the maximum")


def test_latency_reports_are_told_apart_by_their_files(tmp_path):
    found = read_all(tmp_path, [json.dumps({"avg_latency": n}) for n in (1, 9)], "vllm-latency")
    assert [(m.dimensions["file"], m.value) for m in found] == [("r0.json", 1), ("r1.json", 9)]


def test_unlike_reports_of_two_steps_stay_apart(tmp_path, settings):
    found = [*read_all(tmp_path, [serve(128)]), *read_all(tmp_path, [serve(512)])]
    assert len(ttfts(run_night(settings, 0, found, metrics={}).metrics)) == 2


def test_a_short_data_set_is_no_failure(tmp_path):
    short = SERVE | {"num_prompts": 10, "completed": 9, "total_output_tokens": 9 * 32}
    assert values(report(tmp_path, json.dumps(short), output_tokens=32))["completed"] == 9
    del short["failed"]
    assert "1 of 10 requests failed" in problem(report(tmp_path, json.dumps(short)))


def test_a_score_of_unknown_direction_is_not_judged(tmp_path):
    scores = {f"{name},none": 0.5 for name in ("wer", "acc_norm", "toxicity", "bias", "mine")}
    content = {"results": {"t": scores}, "higher_is_better": {"t": {"bias": None, "mine": False}}}
    found = report(tmp_path, json.dumps(content), "lm-eval").measurements
    assert [m.better for m in found] == ["lower", "higher", None, None, "lower"]


@pytest.mark.parametrize(
    ("workers", "rule", "words"),
    [
        ([[2] * 60 + [10**6] * 40], {"max": 3}, "is 2 (median of 100), but its last values have"),
        ([[2.5] * 100, [2] * 90 + [9] * 10], {"max": 3}, "median of 9, above the maximum of 3"),
        ([[2] * 5 + [0, 0]], {"min": 1, "max": 3, "better": "lower"}, "below the minimum of 1"),
        ([[4] * 100], {"max": 3}, "is 4 (median of 100), above the maximum"),
        ([[9] * 30 + [2] * 69 + [10**6]], {"max": 3}, ""),
        ([[2, 2, 2, 2, 9]], {"max": 3}, ""),
    ],
)
def test_a_bound_holds_at_the_end_of_the_run_too(tmp_path, settings, workers, rule, words):
    found = read(tmp_path, *(lines(*worker) for worker in workers), m=rule).measurements
    result = run_night(settings, 0, list(found), metrics={"m": rule})
    assert result.outcome == ("regressed" if words else "passed")
    assert words in result.reason


def test_a_step_that_ends_badly_is_not_hidden_by_another(tmp_path, settings):
    steps = [read(tmp_path, lines(*v), m={"max": 3}) for v in ([2.5] * 9, [2] * 6 + [9] * 3)]
    found = [m for step in steps for m in step.measurements]
    assert run_night(settings, 0, found, metrics={"m": {"max": 3}}).outcome == "regressed"


def test_what_was_left_out_is_named_in_the_result(tmp_path, settings):
    readings = read(tmp_path, lines(1, None), lines(float("nan")))
    events = [
        event.model_copy(update={"readings": readings}) if isinstance(event, j.StepEnded) else event
        for event in make_journal({}).events
    ]
    result = record_result(settings, make_plan(metrics={}), j.Journal(steps=STEPS, events=events))
    assert result.outcome == "passed"
    assert "warning: run: worker-0 and 1 more: values of 'm' that" in result.summary()
