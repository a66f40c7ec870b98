"""The pytest plugin that swaps our calls into outside tests, and gives each test a verdict."""

import collections
import contextlib
import os
import re
import sys
import traceback
from pathlib import Path

import adapters
import pytest
from explanations import NOT_APPLICABLE, ROWS

import xpcluster as xc

PASSED, UNEXPLAINED = "passed", "unexplained"
OUR_SOURCE = str(Path(xc.__file__).parent) + os.sep


class Outside:
    def __init__(self):
        self.tests = collections.defaultdict(list)  # By verdict and reason.
        self.reached, self.other_wording = False, []

    def pytest_sessionstart(self):
        patch = pytest.MonkeyPatch()
        for name, ours in adapters.BEFORE_IMPORT.items():
            patch.setattr(name, ours, raising=False)
        patch.setattr(pytest, "raises", self.noting_wording(pytest.raises))
        patch.setattr(pytest, "warns", self.noting_wording(pytest.warns))

    def pytest_collection_finish(self):
        for module, names in adapters.AFTER_IMPORT.items():
            if module in sys.modules:
                vars(sys.modules[module]).update(names)

    def noting_wording(self, check):
        """Put off failing for the words of a message, so that the rest of the test still runs."""

        @contextlib.contextmanager
        def noting(kind, match):
            with check(kind) as caught:
                yield caught
            said = [caught.value] if hasattr(caught, "value") else [warning.message for warning in caught]
            if not any(re.search(match, str(message)) for message in said):
                self.other_wording += said

        return lambda kind, *call, match=None, **options: (
            check(kind, *call, **options) if match is None else noting(kind, match)
        )

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item):
        self.reached, self.other_wording = False, []
        if row := find_row(item, ""):
            pytest.skip(row.reason)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self):
        def watch(frame, event, argument):
            # Making an estimator, or reading its tags, is no use of it.
            if frame.f_code.co_filename.startswith(OUR_SOURCE) and not frame.f_code.co_name.startswith("__"):
                self.reached = True
                sys.settrace(None)

        sys.settrace(watch)
        try:
            yield
        finally:
            sys.settrace(None)
        if self.other_wording:
            raise OtherWording(*self.other_wording)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item, call):
        report = yield
        if report.when == "call" or not report.passed:
            verdict, reason = self.judge(item, report, describe(call.excinfo.value) if report.failed else "")
            self.tests[verdict, reason].append(item)
            if report.failed and verdict != UNEXPLAINED:
                report.outcome, report.wasxfail = "skipped", reason
        return report

    def judge(self, item, report, error):
        if row := find_row(item, error):
            return row.verdict, row.reason
        if report.failed:
            return UNEXPLAINED, error[:300]
        if report.skipped:
            return NOT_APPLICABLE, "Its own suite skips it"
        return (PASSED, "") if self.reached else (NOT_APPLICABLE, "It never reaches our code")


class OtherWording(AssertionError):
    """The test passed, but for the words of these errors or warnings."""


def describe(error):
    """One line, with the errors behind this one: pytest.warns hides them."""
    if isinstance(error, OtherWording):
        return f"Other wording: {' '.join(map(str, error.args))}"
    text = " ".join("".join(traceback.format_exception_only(error)).split())
    return f"{text} {describe(error.__context__)}" if error.__context__ else text


def name_of(item):
    return f"{item.path.stem}::{item.nodeid.partition('::')[2]}"


def find_row(item, error):
    """The row that explains this `error`; with none, the row that says not to run the test."""
    fitting = (row for row in ROWS if bool(row.error) == bool(error) and re.search(row.error, error))
    return next((row for row in fitting if re.search(row.test, name_of(item))), None)
