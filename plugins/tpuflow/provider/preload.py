"""Airflow forks a process for every task and every resume. What its parent has imported is free."""

import os
import sys
from contextlib import suppress
from importlib import import_module

COMMANDS = {"scheduler", "worker", "triggerer", "dag-processor"}
MODULES = (
    "airflow.providers.google.common.hooks.base_google",
    # What Airflow itself imports late: in every task, or for DAG files that use `@task`.
    "airflow.dag_processing.bundles.local",
    "airflow.sdk.definitions.decorators",
    "jinja2.ext",
    "tpuflow.engine.images",
    "tpuflow.engine.lease",
    "tpuflow.engine.planning",
    "tpuflow.provider.dags",
    "tpuflow.provider.trigger",
    "tpuflow.provider.services",
    "tpuflow.results.problems.missing",
    "tpuflow.results.recording",
    "tpuflow.tools.experiments.planner",
)


def listeners() -> list[object]:
    """Only in the API server: where DAGs are parsed, any listener forbids `end_from_trigger`."""
    is_server = "api-server" in sys.argv[1:3] or "airflow.api_fastapi.main" in sys.modules
    return [import_module("tpuflow.provider.listener")] if is_server else []


def preload_if_asked() -> None:
    """Opt-in, since it adds over 100 MB to processes that may seldom run a TPU task."""
    asked = os.environ.get("TPUFLOW_PRELOAD", "").lower() in ("1", "true", "yes")
    if asked and COMMANDS.intersection(sys.argv[1:3]):
        for name in MODULES:
            import_module(name)
        with suppress(ImportError):  # It comes with the `gke` extra.
            import_module("kubernetes_asyncio")
        _warm_up()


def _warm_up() -> None:
    """Fill the caches that each task would otherwise fill for itself. Nothing is kept or sent."""
    from tpuflow.airflow_version import installed_version
    from tpuflow.core.model import Model
    from tpuflow.core.text import decode
    from tpuflow.remote import LeaseKey
    from tpuflow.settings import Settings

    installed_version()
    decode(b"name: suite")
    LeaseKey("", "").private_pem()
    with suppress(ValueError):  # The task that meets a wrong setting explains it.
        Settings()
    models = [Model]
    for model in models:
        model.model_rebuild(raise_errors=False)
        models += model.__subclasses__()
    _build_a_dag()


def _build_a_dag() -> None:
    from airflow.sdk import DAG
    from airflow.sdk.definitions._internal.contextmanager import DagContext

    from tpuflow.provider.task_group import TpuTest

    if DagContext.get_current() is None:  # Else a DAG file is what made Airflow load its plugins.
        with DAG("warm_up", auto_register=False):
            TpuTest("test", run="true", tpu={"accelerator": "v6e-1", "zones": "us-east5-b"})
