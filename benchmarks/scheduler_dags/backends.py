"""The test with the short setup, on the other backends."""

import os

from airflow.sdk import DAG

from tpuflow import TpuTest

TPU = {"accelerator": "v6e-16", "zones": "us-east5-b", "tier": "spot"}
SETUP, JOB = "sleep 5", "sleep 20"

with DAG("ours_short_setup_on_compute"):
    TpuTest("t", tpu=TPU | {"provisioning": "compute"}, setup=SETUP, run=JOB)

if image := os.environ.get("TPUFLOW_EMULATOR_IMAGE"):
    with DAG("ours_short_setup_on_gke"):
        TpuTest("t", tpu=TPU | {"cluster": "emulated"}, image=image, setup=SETUP, run=JOB)
