"""A sharded matrix product and an all-reduce across a four-worker slice, every night."""

import pendulum
from airflow.sdk import DAG

from tpuflow import TpuTest, tpu_form

with DAG(
    "jax_nightly",
    description=__doc__,
    schedule="0 2 * * *",
    start_date=pendulum.datetime(2026, 1, 1, tz="UTC"),
    catchup=False,
    params=tpu_form(["allreduce"]),
    tags={"tpuflow"},
):
    TpuTest(
        "allreduce",
        tpu={"accelerator": "v6e-16", "zones": ["us-east5-b", "europe-west4-a"], "tier": "spot"},
        setup="bash install_jax.sh",
        run='PATH="$PWD/env/bin:$PATH" python3 jax_bench.py',
        files=["../include/workloads/install_jax.sh", "../include/workloads/jax_bench.py"],
        timeout="20m",
        confirm=True,
        metrics={
            "matmul_gflops": {"better": "higher", "unit": "GFLOP/s"},
            "allreduce_ms": {"better": "lower", "unit": "ms"},
            "max_error": {"max": 0},
            "steps": {"counter": True},
        },
    )
