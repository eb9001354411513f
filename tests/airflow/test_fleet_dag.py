from tests.support.airflow import SECRET_MARKER, in_airflow

FLEET = """\
name: by-dag
user: crawler
setup: echo ready > state
secrets: {TOKEN: "variable:marker"}
groups: [{name: dag-host, range: 0-1, zone: us-west4-a, tpu: {accelerator: v5litepod-1}}]
"""


@in_airflow
def test_the_fleet_dag_brings_hosts_up_runs_on_them_and_takes_them_down(deployment):
    # The form offers the files that were there when the DAG was parsed.
    (deployment.airflow.home.parent / "include/fleets/example.yaml").write_text(FLEET)

    def trigger(expected, **form):
        run = deployment.client.trigger("tpu_fleet", {"fleet": "example.yaml", **form})
        assert run.wait() == expected, deployment.log(run)
        return run

    made = trigger("success", action="up").xcom("fleet")
    assert [host["status"] for host in made] == ["created, and set up"] * 2

    command = 'echo "$(cat state) {{ 1 + 1 }} $TOKEN"; exit {index}'
    log = deployment.log(trigger("failed", action="run", command=command))
    assert "ready {{ 1 + 1 }} ***" in log
    assert "Failed: dag-host-001" in log
    assert SECRET_MARKER not in log

    trigger("success", action="down")
    assert not [n for n in deployment.control.state()["nodes"] if n["name"].startswith("dag-host")]
