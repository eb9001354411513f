"""A test that does nothing, in a file of its own, since every task parses its DAG's whole file."""

from airflow.sdk import DAG

from tpuflow import TpuTest

with DAG("ours_trivial", max_active_runs=1000):
    TpuTest("t", tpu={"accelerator": "v6e-16", "zones": "us-east5-b", "tier": "spot"}, run="true")
