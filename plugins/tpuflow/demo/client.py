"""The few calls of Airflow's REST API that drive and watch a run."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeVar
from urllib.parse import quote

import httpx

from tpuflow.core.errors import TpuflowError
from tpuflow.core.journal import Journal

T = TypeVar("T")
TRIES = 10


def wait_until(
    condition: Callable[[], T | None], what: str, timeout: float, pause: float = 0.5
) -> T:
    """Return the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TpuflowError(f"Gave up waiting for {what} after {timeout:g} s.")
        time.sleep(pause)
    return value


class AirflowClient:
    """:param is_ours: Whether the server at `url` is the one that the login belongs to."""

    def __init__(
        self, url: str, user: str, password: str, is_ours: Callable[[], bool] = lambda: True
    ) -> None:
        self.url, self._is_ours = url, is_ours
        self._http = httpx.Client(base_url=url, timeout=120, trust_env=False)
        self._login = {"username": user, "password": password}

    def close(self) -> None:
        self._http.close()

    def is_healthy(self) -> bool:
        if not self._is_ours():
            return False
        try:
            health = self._http.get("/api/v2/monitor/health").json()
        except httpx.TransportError:
            return False
        parts = ("scheduler", "triggerer", "dag_processor")
        return all(health[part]["status"] == "healthy" for part in parts)

    def call(self, method: str, path: str, **arguments: Any) -> Any:
        """Return the reply's JSON, or None for a 404."""
        if "Authorization" not in self._http.headers:
            if not self._is_ours():
                raise TpuflowError(f"Our Airflow does not listen at {self.url}: not logging in.")
            token = self._send("POST", "/auth/token", json=self._login).json()["access_token"]
            self._http.headers["Authorization"] = f"Bearer {token}"
        reply = self._send(method, f"/api/v2{path}", **arguments)
        if reply.status_code == httpx.codes.NOT_FOUND:
            return None
        if reply.is_error:
            raise TpuflowError(f"Airflow refused {method} {path}: {reply.text[:2000]}")
        return reply.json() if reply.content else {}

    def _send(self, method: str, path: str, **arguments: Any) -> httpx.Response:
        """The server may be restarting, and it closes idle connections."""
        for _ in range(TRIES - 1):
            try:
                if not (reply := self._http.request(method, path, **arguments)).is_server_error:
                    return reply
            except httpx.TransportError:
                pass
            time.sleep(0.5)
        try:
            return self._http.request(method, path, **arguments)
        except httpx.TransportError as error:
            raise TpuflowError(f"Airflow at {self.url} does not answer: {error}") from error

    def wait_for_dag(self, dag_id: str, timeout: float = 300) -> None:
        try:
            wait_until(lambda: self.call("GET", f"/dags/{dag_id}"), f"the DAG {dag_id}", timeout)
        except TpuflowError as error:
            errors = self.call("GET", "/importErrors")["import_errors"]
            raise TpuflowError(
                "\n".join([str(error), *(e["stack_trace"] for e in errors)])
            ) from None

    def set_paused(self, dag_id: str, paused: bool) -> None:
        self.wait_for_dag(dag_id)
        self.call("PATCH", f"/dags/{dag_id}", json={"is_paused": paused})

    def trigger(self, dag_id: str, conf: dict[str, Any] | None = None, **fields: Any) -> "DagRun":
        self.wait_for_dag(dag_id)
        body = {"logical_date": None, "conf": conf or {}, **fields}
        created = self.call("POST", f"/dags/{dag_id}/dagRuns", json=body)
        return DagRun(self, dag_id, created["dag_run_id"])

    def backfill(self, dag_id: str, first: datetime, last: datetime) -> None:
        self.wait_for_dag(dag_id)
        body = {"dag_id": dag_id, "from_date": first.isoformat(), "to_date": last.isoformat()}
        self.call("POST", "/backfills", json=body)

    def runs(self, dag_id: str, *states: str) -> list["DagRun"]:
        """The first page of a DAG's runs in these states, or in any."""
        found = self.call("GET", f"/dags/{dag_id}/dagRuns", params={"state": states})
        return [DagRun(self, dag_id, run["dag_run_id"]) for run in found["dag_runs"]]


@dataclass(frozen=True)
class DagRun:
    client: AirflowClient
    dag_id: str
    run_id: str

    @property
    def path(self) -> str:
        return f"/dags/{self.dag_id}/dagRuns/{quote(self.run_id, safe='')}"

    def state(self) -> str:
        return str(self.client.call("GET", self.path)["state"])

    def is_over(self) -> bool:
        return self.state() in ("success", "failed")

    def wait(self, timeout: float = 600) -> str:
        wait_until(self.is_over, f"{self.dag_id} to end", timeout, pause=1)
        return self.state()

    def tasks(self) -> dict[str, dict[str, Any]]:
        """Of a mapped task, one instance."""
        found: list[dict[str, Any]] = []
        while True:
            query = {"offset": len(found), "limit": 100, "order_by": "id"}
            page = self.client.call("GET", f"{self.path}/taskInstances", params=query)
            found += page["task_instances"]
            if len(found) >= page["total_entries"] or not page["task_instances"]:
                return {task["task_id"]: task for task in found}

    def states(self) -> dict[str, str | None]:
        return {task_id: task["state"] for task_id, task in self.tasks().items()}

    def xcom(self, task_id: str, key: str = "return_value") -> Any:
        entry = self.client.call("GET", f"{self.path}/taskInstances/{task_id}/xcomEntries/{key}")
        return entry and entry["value"]

    def journal(self, plan_task_id: str) -> Journal:
        """Empty until the plan task has run."""
        entries = self.client.call("GET", f"{self.path}/taskInstances/{plan_task_id}/xcomEntries")
        keys = [entry["key"] for entry in entries["xcom_entries"]] if entries else []
        newest = max((key for key in keys if key.startswith("journal-")), default=None)
        stored = newest and self.xcom(plan_task_id, newest)
        return Journal.model_validate_json(stored) if stored else Journal()

    def mark(self, state: str, task_id: str | None = None) -> None:
        """Mark the run, or one of its tasks, as the UI's button does."""
        if task_id is None:
            self.client.call("PATCH", self.path, json={"state": state})
        else:
            path = f"{self.path}/taskInstances/{task_id}"
            self.client.call("PATCH", path, json={"new_state": state})

    def clear(self, *task_ids: str, downstream: bool = False) -> None:
        body = {
            "dag_run_id": self.run_id,
            "task_ids": task_ids,
            "include_downstream": downstream,
            "only_failed": False,
            "dry_run": False,
        }
        self.client.call("POST", f"/dags/{self.dag_id}/clearTaskInstances", json=body)
