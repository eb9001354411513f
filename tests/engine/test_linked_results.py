"""A worker's bad number reaches the verdict, whatever else it leaves in its output folder."""

from tests.support.leases import FOUR_WORKERS
from tpuflow.results.pages.report import report
from tpuflow.store.database import Store

JOB = """cd "$TPUFLOW_OUTPUT"
if [ "$TPUFLOW_WORKER" = 1 ]; then
    echo '{"metrics": {"ms": 99}}' > ~/metrics; ln -s ~/metrics metrics.jsonl; ln -s ~ home
else
    echo '{"metrics": {"ms": 1}}' > metrics.jsonl
fi"""


async def test_a_linked_result_counts_and_what_was_left_out_is_on_the_page(bench):
    result = await bench.run(tpu=FOUR_WORKERS, run=JOB, metrics={"ms": {"max": 5}})
    assert (result.outcome, result.metrics[0].value) == ("regressed", 99)
    assert result.warnings == (
        "run: worker-1: 1 output file(s), such as 'home', not collected: not a regular file",
    )
    page = report(Store.open(bench.settings), bench.settings, None, 1, logs=False)
    assert "not collected: not a regular file" in page
