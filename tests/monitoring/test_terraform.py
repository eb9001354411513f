import json
import re
import shutil

import pytest

from tests.support.programs import ROOT

VARIABLES = ROOT / "include/terraform/variables.tf"


@pytest.mark.parametrize("command", ["fmt -check -diff -recursive", "validate"])
def test_configuration_is_clean(tofu, terraform, command):
    result = tofu(terraform, *command.split())
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Warning" not in result.stdout + result.stderr


def test_each_part_deploys_alone(tofu, terraform):
    result = tofu(terraform, "test", "-no-color", "-filter=tests/parts.tftest.hcl")
    assert "4 passed, 0 failed" in result.stdout, result.stdout + result.stderr


def test_storage_and_alerts_are_off_by_default(deployed):
    assert {address.partition("[")[0] for address in deployed["defaults"]} == {
        "google_monitoring_dashboard.monitoring",
        "google_monitoring_dashboard.debugging",
        "google_logging_metric.stack_traces",
    }


def test_sink_keeps_the_traces_of_both_platforms(deployed):
    resources = deployed["every_option"]
    gce = resources['google_logging_metric.stack_traces["gce"]']["filter"]
    gke = resources['google_logging_metric.stack_traces["gke"]']["filter"]
    assert resources["google_logging_project_sink.stack_traces[0]"]["filter"] == (
        f"({gce}) OR ({gke})"
    )


@pytest.mark.parametrize(("platform", "reducer"), [("gce", "REDUCE_SUM"), ("gke", "REDUCE_MAX")])
def test_alert_fires_at_the_fourth_preemption_in_two_hours(deployed, platform, reducer):
    policy = deployed["every_option"][f'google_monitoring_alert_policy.preemption["{platform}"]']
    [threshold] = policy["conditions"][0]["condition_threshold"]
    [window] = threshold["aggregations"]
    assert (threshold["comparison"], threshold["threshold_value"]) == ("COMPARISON_GT", 3)
    assert (window["per_series_aligner"], window["alignment_period"]) == ("ALIGN_SUM", "7200s")
    assert window["cross_series_reducer"] == reducer
    assert policy["notification_channels"] == ["projects/my-project/notificationChannels/42"]


def test_alert_counts_terminations_of_matching_tpus_by_zone(deployed):
    resources = deployed["every_option"]
    counter = resources["google_logging_metric.terminations[0]"]
    [condition] = resources['google_monitoring_alert_policy.preemption["gce"]']["conditions"]
    assert f'user/{counter["name"]}"' in condition["condition_threshold"][0]["filter"]
    assert counter["filter"] == (
        'protoPayload.methodName="tpu.nodes.terminate"'
        ' AND protoPayload.resourceName:"/nodes/tpuflow-"'
    )
    pattern = counter["label_extractors"]["zone"].split('"')[1]
    assert re.search(pattern, "projects/p/locations/us-east5-b/nodes/tpuflow-a")[1] == "us-east5-b"


@pytest.fixture
def plan(tofu, tmp_path):
    """Plan the variables alone, which spares each case the start of the provider."""
    shutil.copy(VARIABLES, tmp_path)

    def run(**values):
        text = json.dumps({"project_id": "my-project", **values})
        (tmp_path / "terraform.tfvars.json").write_text(text)
        return tofu(tmp_path, "plan", "-no-color")

    return run


@pytest.mark.parametrize(
    ("name", "value", "complaint"),
    [
        ("project_id", "My Project", "must be a project's ID"),
        ("project_id", "123456789012", "must be a project's ID"),
        ("platforms", [], "must list"),
        ("platforms", ["gce", "aws"], "must list"),
        ("dashboards", ["logging"], "may list only"),
        ("node_prefix", "tpuflow-*", "is the start of a TPU's name"),
        ("node_prefix", 'my"tpu', "is the start of a TPU's name"),
        ("outlier_count", 0, "must be a whole number"),
        ("outlier_count", 2.5, "must be a whole number"),
        ("outlier_count", 51, "must be a whole number"),
        ("log_bucket", "", "must be up to 95"),
        ("log_bucket", "gs://traces", "must be up to 95"),
        ("log_bucket", "a" * 96, "must be up to 95"),
        ("log_retention_days", 0, "must be a whole number"),
        ("log_retention_days", 1.5, "must be a whole number"),
        ("log_retention_days", 3651, "must be a whole number"),
        ("log_retention_days", 30, "has no effect without log_bucket"),
        ("alert_after_preemptions", 0, "must be a whole number"),
        ("alert_window_minutes", 1441, "must be a whole number"),
        ("alert_channels", ["me@example.com"], "must have the form"),
        ("alert_channels", ["projects/p/notificationChannels/1"], "has no effect"),
    ],
)
def test_bad_variable_is_refused_by_name(plan, name, value, complaint):
    result = plan(**{name: value})
    assert result.returncode == 1
    assert f"{name} {complaint}" in " ".join(result.stderr.split())


def test_values_at_the_limits_are_accepted(plan):
    result = plan(
        project_id="example.com:my-project",
        outlier_count=50,
        log_bucket="a" * 95,
        log_retention_days=3650,
        alert_after_preemptions=1,
        alert_window_minutes=1440,
    )
    assert result.returncode == 0, result.stderr


def test_manual_lists_every_variable():
    declared = re.findall(r'^variable "(\w+)"', VARIABLES.read_text(), re.MULTILINE)
    manual = (ROOT / "docs/reference/monitoring.md").read_text()
    section = manual.partition("## Variables")[2].partition("\n## ")[0]
    assert re.findall(r"^\| `(\w+)`", section, re.MULTILINE) == declared
