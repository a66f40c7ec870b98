"""The primitives that Triton kernels take over. Nothing here depends on CuPy."""

from dataclasses import dataclass

from xpcluster_cupy.overrides.centers import CenterPasses
from xpcluster_cupy.overrides.merges import Merges
from xpcluster_cupy.overrides.passes import Passes
from xpcluster_cupy.overrides.searches import Searches


@dataclass(frozen=True)
class KernelBackend(CenterPasses, Merges, Passes, Searches):
    """All the overrides. A subclass says where their kernels run."""
