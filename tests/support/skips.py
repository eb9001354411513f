"""CI has all that the tests need, so there a skip is a failure: it would hide an untested part."""

import os

import pytest

IN_CI = "TPUFLOW_TEST_NO_SKIPS"
NOT_APPLICABLE = "does not apply: "
#: Others' data, which may not be in the repository.
SAMPLES = "../shared"


def does_not_apply(reason):
    """Skip a case that means nothing on any machine."""
    pytest.skip(NOT_APPLICABLE + reason)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _without_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _without_skip((yield))


def _without_skip(report):
    if os.environ.get(IN_CI) and report.skipped and not hasattr(report, "wasxfail"):
        _, _, reason = report.longrepr
        if NOT_APPLICABLE not in reason and SAMPLES not in reason:
            report.outcome, report.longrepr = "failed", f"CI allows no skip. {reason}"
    return report
