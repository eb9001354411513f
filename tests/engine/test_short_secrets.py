from tpuflow.core.journal import StepEnded


async def test_a_secret_of_one_digit_leaves_numbers_intact_and_is_warned_of(bench, monkeypatch):
    monkeypatch.setenv("SOME_FLAG", "1")
    lease = bench.lease(
        run="""echo loss=1.1; echo '{"metrics": {"rate": 101}}' >$TPUFLOW_OUTPUT/metrics.jsonl""",
        secrets={"FLAG": "env:SOME_FLAG"},
        metrics={"loss": {"regex": r"loss=(\S+)", "max": 2}, "rate": {"min": 1}},
    )
    result = await bench.finish(lease)
    assert result.outcome == "passed"
    assert {metric.name: metric.value for metric in result.metrics} == {"loss": 1.1, "rate": 101}
    (ended,) = [event for event in lease.journal.events if isinstance(event, StepEnded)]
    (warning,) = ended.readings.warnings
    assert ("FLAG" in warning, "1" in warning) == (True, False)
    assert warning in "\n".join(bench.said)
