"""What Airflow loads. It is imported in every task and trigger process too, so it stays light."""

import asyncio
from importlib import import_module
from typing import Any

from airflow.plugins_manager import AirflowPlugin

from tpuflow.provider.preload import listeners, preload_if_asked
from tpuflow.web.sqlite import sqlite_middleware


class LazyApp:
    """Builds the pages on the first request, which only the API server ever gets."""

    _app: Any = None

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if self._app is None:
            # In a thread, as this loop also answers running tasks' heartbeats.
            module = await asyncio.to_thread(import_module, "tpuflow.web.app")
            self._app = module.create_app()
        await self._app(scope, receive, send)


class TpuflowPlugin(AirflowPlugin):
    name = "tpuflow"
    listeners = listeners()
    fastapi_apps = [{"name": "tpuflow", "app": LazyApp(), "url_prefix": "/tpuflow"}]
    fastapi_root_middlewares = [{"name": "tpuflow-sqlite", "middleware": sqlite_middleware}]
    # The addresses are relative, so they hold when Airflow is served under a path.
    external_views = [
        {
            "name": "TPU results",
            "href": "tpuflow/",
            "icon": "tpuflow/static/icon.svg",
            "url_route": "tpuflow",
            "destination": "nav",
            "nav_top_level": True,
        },
        {
            "name": "TPU results",
            "href": "tpuflow/?dag={DAG_ID}",
            "url_route": "tpuflow-dag",
            "destination": "dag",
        },
    ]


preload_if_asked()
