"""A pytest plugin for CI: a skipped test fails unless its reason matches `ALLOWED_SKIP_REASONS`."""

import re

import pytest

ALLOWED_SKIP_REASONS = (
    r"shared/data",  # The public data sets are not in the repository.
    r"\bmount",  # A full-disk test mounts a file system, which a container may not permit.
    r"download was refused",  # The Hugging Face hub may not serve a model.
    r"\bWindows\b",  # CI runs on Linux.
)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return reject_unlisted_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return reject_unlisted_skip((yield))


def reject_unlisted_skip(report):
    if report.skipped and not hasattr(report, "wasxfail"):
        _, _, reason = report.longrepr
        if not any(re.search(pattern, reason) for pattern in ALLOWED_SKIP_REASONS):
            report.outcome, report.longrepr = "failed", f"the skip reason is not in ALLOWED_SKIP_REASONS: {reason}"
    return report
