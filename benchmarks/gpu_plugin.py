"""The pytest plugin of `gpu.py`, whose runs may be killed at any moment, or break the device's context."""

import os
import sys

import pytest

# An illegal address, a failed launch and the like, after which every CUDA call of the process fails.
LASTING_CUDA_ERRORS = range(700, 720)


class Reporter:
    """Prints each failure, and each module that is skipped, at once instead of in the summary."""

    def __init__(self, config):
        self.config = config

    def write(self, text):
        self.config.pluginmanager.get_plugin("terminalreporter").write_line(text)

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report):
        if report.failed:
            self.write(f"\n! failed: {report.nodeid}\n{report.longreprtext}")
        elif report.skipped and not hasattr(report, "wasxfail"):
            self.write(f"\n! skipped: {report.longrepr[2].removeprefix('Skipped: ')}")
        elif report.when == "call":
            self.write(f"\n! passed: in {report.duration:.1f} s")

    def pytest_collectreport(self, report):
        if report.failed:
            self.pytest_runtest_logreport(report)
        elif report.skipped:
            self.write(f"\n! module {report.nodeid}: {report.longrepr[2]}")


def pytest_configure(config):
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Reporter(config))


def pytest_runtest_logfinish():
    """End a worker whose context is lost. xdist starts another for the remaining tests."""
    cupy = sys.modules.get("cupy")
    if cupy is None or "PYTEST_XDIST_WORKER" not in os.environ:
        return
    try:
        cupy.cuda.runtime.deviceSynchronize()
    except Exception as error:
        if getattr(error, "status", None) in LASTING_CUDA_ERRORS:
            print(f"The CUDA context is lost: {error}", file=sys.stderr, flush=True)
            os._exit(1)
