"""What the findings of further runs do to a series' history."""

import pytest

from tests.results.making import STEADY
from tpuflow.core.findings import Finding
from tpuflow.core.metrics import Metric
from tpuflow.results.detector import Detector

BUILD, UNDECIDED, ENVIRONMENT, NOISE = Finding
TONIGHT = 2 * len(STEADY)


def after(*nights):
    detector = Detector(Metric(better="higher"))
    detector.recall(STEADY * 2)
    return detector, [detector.judge(*night).verdict for night in nights]


def test_the_alarm_in_a_plan_is_where_the_rule_would_raise_it():
    level, _, alarm, last_good = after()[0].outlook()
    assert after((level - alarm * 1.01,))[1] == ["regressed"]
    assert after((level - alarm * 0.99,))[1] == ["ok"]
    assert last_good == TONIGHT - 1


def test_the_last_good_night_is_before_a_drift_that_tonight_would_complete():
    assert after((97,), (97,))[0].outlook().last_good == TONIGHT - 1


@pytest.mark.parametrize("finding", [NOISE, ENVIRONMENT])
def test_a_night_that_is_not_the_builds_fault_leaves_the_baseline_alone(finding):
    usual = [(100,)] * 4
    detector, verdicts = after((50, finding), *usual)
    assert "regressed" not in verdicts
    assert detector.outlook()[:2] == pytest.approx(after(*usual)[0].outlook()[:2])


def test_a_confirmed_drop_within_the_band_stays_open_until_it_is_mended():
    detector, verdicts = after((97.5, BUILD), (97.5,), (97.6,))
    assert verdicts == ["regressed"] * 3
    assert detector.outlook() is None
    assert detector.judge(100.2).verdict == "ok"
    assert detector.outlook().last_good == TONIGHT + 3


def test_only_three_slow_nights_in_a_row_alert():
    slow = (80, ENVIRONMENT)
    detector, verdicts = after(slow, slow, (100,), slow, slow)
    assert verdicts == ["unjudged", "unjudged", "ok", "unjudged", "unjudged"]
    assert detector.outlook().last_good == TONIGHT + 2
    assert detector.judge(*slow)[::3] == ("regressed", TONIGHT + 3)


def test_an_alarm_that_no_runs_have_looked_into_is_confirmed_the_next_night():
    assert after((80,))[0].outlook().last_good == TONIGHT - 1
    assert after((80, UNDECIDED))[0].outlook() is None


def test_a_fluke_on_three_nights_in_a_row_is_no_fluke():
    assert after(*[(80, NOISE)] * 3)[1] == ["ok", "ok", "regressed"]


def test_a_small_lasting_drop_alerts_though_it_is_not_suspect_every_night():
    slow = (97.2, ENVIRONMENT)
    assert after(slow, (98.1,), (96.8, ENVIRONMENT))[1] == ["unjudged", "ok", "regressed"]


def test_a_night_past_a_bound_is_not_the_last_good_one():
    detector = Detector(Metric(better="higher", min=60))
    detector.recall([*STEADY, 50])
    assert detector.outlook().last_good == len(STEADY) - 1


def test_a_finding_is_void_once_its_level_has_been_accepted():
    detector = after()[0]
    detector.accept(80)
    assert detector.judge(80, BUILD).verdict == "ok"
