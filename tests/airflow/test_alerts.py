"""One run with a pass, a failure and a crashed report, and all that follows from it."""

import email
import email.policy
import json
import threading
from html import unescape
from types import SimpleNamespace

import pytest
from aiosmtpd.controller import Controller

from tests.results.bigquery_mock import BigQuery
from tests.support.airflow import in_airflow
from tpuflow.demo.airflow import free_port

pytestmark = [in_airflow, pytest.mark.timeout(900)]


class Inbox(list):
    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        self.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"


@pytest.fixture(scope="module")
def night(deployment):
    inbox = Inbox()
    smtp = Controller(inbox, "127.0.0.1", free_port(), server_hostname="mail", ready_timeout=60)
    smtp.start()
    extra = {"disable_ssl": True, "disable_tls": True, "from_email": "tpuflow@example.com"}
    connection = {"connection_id": "alerts_smtp", "conn_type": "smtp", "extra": json.dumps(extra)}
    connection |= {"host": "127.0.0.1", "port": smtp.port}
    deployment.client.call("POST", "/connections", json=connection)
    deployment.client.wait_for_dag("alerts_follower")
    with BigQuery() as bigquery:
        threading.Thread(target=bigquery.serve_forever, daemon=True).start()
        conf = {"bigquery": f"http://127.0.0.1:{bigquery.server_port}"}
        run = deployment.client.trigger("alerts", conf)
        run.wait()
        bigquery.shutdown()
    smtp.stop()
    return SimpleNamespace(run=run, inbox=inbox, rows=bigquery.rows)


def test_tasks_that_sum_up_do_not_turn_a_red_run_green(night):
    states = night.run.states()
    assert (states["digest"], states["to_bigquery"]) == ("success", "success")
    assert night.run.state() == "failed"


def test_one_mail_counts_every_test_and_keeps_log_text_as_it_is(night):
    (mail,) = night.inbox
    assert mail["To"] == "team@example.com"
    assert mail["Subject"].endswith("1 without a result, 1 newly failing, 1 of 3 passed")
    body = mail.get_body().get_content()
    assert "silent: its report task is failed" in body
    assert "<b>{{ 6 * 7 }} {% oops" in unescape(body)
    assert "<b>{{" not in body


def test_a_retry_repeats_only_the_notifier_that_failed(night, deployment):
    assert night.run.tasks()["digest"]["try_number"] == 2
    assert "bad: failed" in (deployment.shared / "alerts-chat").read_text()
    assert len(night.inbox) == 1


def test_results_reach_bigquery_with_their_metrics(night):
    jobs = {row["job_name"]: (row["job_status"], row["owner"]) for row in night.rows["job_history"]}
    assert jobs == {"good": (0, "team"), "bad": (1, "team")}
    (metric,) = night.rows["metric_history"]
    assert (metric["metric_key"], metric["metric_value"]) == ("speed", 5)


def test_only_a_pass_queues_the_dag_that_follows(night, deployment):
    """This scheduler starts no run by itself, so the follower's stays in its queue."""
    call = deployment.client.call
    (event,) = call("GET", "/assets/events", params={"source_dag_id": "alerts"})["asset_events"]
    assert (event["extra"]["test"], event["extra"]["metrics"]) == ("good", {"speed": 5})
    (queued,) = call("GET", "/dags/alerts_follower/assets/queuedEvents")["queued_events"]
    assert queued["asset_id"] == event["asset_id"]
