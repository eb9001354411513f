"""A sharded matrix product and an all-reduce across a four-worker slice, every night."""

import pendulum
from airflow.sdk import DAG

from tpuflow import TpuTest, tpu_form

# A stock worker has Python 3.10, for which JAX ends at 0.6.2. On Compute Engine it may have
# no pip, and Ubuntu 24.04's pip installs outside a venv only with --target.
SETUP = """
if ! python3 -c 'import sys, jax; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
    if python3 -m pip --version >/dev/null 2>&1; then
        python3 -m pip install --quiet --upgrade --target tools uv
    else
        curl -fsSL --retry 3 --max-time 60 https://astral.sh/uv/install.sh |
            UV_UNMANAGED_INSTALL="$PWD/tools/bin" sh
    fi
    tools/bin/uv venv --clear --python 3.13 env
    tools/bin/uv pip install --python env 'jax[tpu]'
fi
"""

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
        setup=SETUP,
        run='PATH="$PWD/env/bin:$PATH" python3 jax_bench.py',
        files=["../include/workloads/jax_bench.py"],
        timeout="20m",
        metrics={
            "matmul_gflops": {"better": "higher", "unit": "GFLOP/s"},
            "allreduce_ms": {"better": "lower", "unit": "ms"},
            "max_error": {"max": 0},
            "steps": {"counter": True},
        },
    )
