"""The Airflow DAGs `tpu_compare` and `tpu_bisect`. Trigger them with a form."""

from pathlib import Path

from tpuflow import bisect_dag, compare_dag
from tpuflow.settings import Settings

HERE = Path(__file__).parent
chosen = Settings.load().suites
folders = [chosen] if chosen else [HERE.parent / "include" / "suites", HERE / "suites"]
compare, bisect = compare_dag(*folders), bisect_dag(*folders)
