"""Check each backend's kernels against the portable primitives, on the machine at hand."""

from xpcluster._self_check.report import BackendCheck
from xpcluster._self_check.running import check_backends

__all__ = ["BackendCheck", "check_backends"]
