"""Result files are collected before all else, and none goes missing unnoticed."""

import pytest

from tests.remote.helpers import complete, step
from tpuflow.core.steps import Report
from tpuflow.remote import downloads
from tpuflow.results.readers import read_outputs

LINE = """echo '{"metrics": {"m": 99}, "dimensions": {"token": "hunter2"}}'"""
with_and_without_secrets = pytest.mark.parametrize("secrets", [{}, {"S": "hunter2"}], ids=str)


async def readings(site, folder, script, secrets, **limits):
    worker_group = site.worker_group(limits=limits)
    report = Report(format="vllm-latency", path="deep/*.json")
    write = """cd $TPUFLOW_OUTPUT; mkdir deep; echo '{"avg_latency": 7}' >deep/a.json"""
    what = step(f"{write}\n{script}", reports=[report])
    await complete(worker_group, what, secrets=secrets)
    assert await worker_group.collect("run", what, folder / "got") == ()
    return read_outputs(what, {}, folder / "got")


@with_and_without_secrets
async def test_results_come_first_and_links_to_them_are_followed(site, tmp_path, secrets):
    script = f"{LINE} >~/elsewhere; ln -s ~/elsewhere metrics.jsonl; touch f{{1..9}}-hunter2"
    found = await readings(site, tmp_path, script, secrets, files=5)
    assert {m.name: m.value for m in found.measurements} == {"m": 99, "avg_latency": 7}
    assert found.warnings[0].startswith("worker-0: 6 output file(s), such as 'f4-")
    assert ("hunter2" in found.model_dump_json()) == (not secrets)


@with_and_without_secrets
async def test_a_result_file_that_cannot_be_had_is_a_problem(site, tmp_path, secrets):
    script = "ln -s gone metrics.jsonl; mkfifo versions.json; seq 999 >deep/big.json"
    found = await readings(site, tmp_path, script, secrets, output=1000)
    assert found.measurements == ()
    for name in ("metrics.jsonl", "versions.json", "deep/big.json"):
        assert f"1 result file(s), such as {name!r}, not collected" in "\n".join(found.problems)


async def test_results_that_masking_gives_one_name_are_a_problem(site, tmp_path):
    script = "cp deep/a.json deep/$A.json; cp deep/a.json deep/$B.json"
    found = await readings(site, tmp_path, script, {"A": "hunter2", "B": "swordfish"})
    assert "has a secret in its name" in found.problems[0]


async def test_a_result_that_shrinks_on_the_way_is_not_collected(site, tmp_path, monkeypatch):
    worker_group, what = (
        site.worker_group(),
        step(f"{LINE} >~/m; ln -s ~/m $TPUFLOW_OUTPUT/metrics.jsonl"),
    )
    await complete(worker_group, what)
    make_draft = downloads._make_draft

    def after_the_listing(folder):
        (site.first.home / "m").write_text("")
        return make_draft(folder)

    monkeypatch.setattr(downloads, "_make_draft", after_the_listing)
    assert await worker_group.collect("run", what, tmp_path / "got") == (0,)


async def test_a_result_that_an_older_supervisor_did_not_mask_is_a_problem(site, tmp_path):
    worker_group, what = site.worker_group(), step(f"{LINE} >$TPUFLOW_OUTPUT/metrics.jsonl")
    await complete(worker_group, what, secrets={"S": "hunter2"})
    [record] = site.first.home.glob("tpuflow-leases/*/*/runs/run/sealed")
    record.unlink()
    (record.parent / "masked/metrics.jsonl").unlink()
    await worker_group.collect("run", what, tmp_path / "got")
    assert (
        "'metrics.jsonl', was not collected" in read_outputs(what, {}, tmp_path / "got").problems[0]
    )
