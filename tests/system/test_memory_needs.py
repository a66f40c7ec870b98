"""Each call is refused before it allocates, with the size it needs and the jobs that would fit."""

import re
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import xpcluster as xc
from support.calls import CALLS
from xpcluster._primitives import control


@pytest.mark.parametrize("dtype", ["float64", "int8"])
@pytest.mark.parametrize("name", CALLS)
def test_every_call_is_refused_before_it_allocates(monkeypatch, name, dtype):
    monkeypatch.setattr(control, "free_host_memory", lambda: 10**7)
    x = np.broadcast_to(np.arange(200, dtype=float).clip(max=99).astype(dtype), (2_000_000, 200))
    with pytest.raises(MemoryError, match=r"needs [\d.,]+ [MGTP]B, but 10 MB is free"):
        CALLS[name](x)


@pytest.mark.parametrize(
    ("free", "offered"),
    [
        (3e9, ["single", "ward", "middle_out", "float32"]),
        (1e9, ["single", "ward", "middle_out"]),
        (6e7, ["single", "middle_out"]),
        (1e7, []),
    ],
)
@pytest.mark.parametrize("call", [lambda x: xc.linkage(x, "complete"), xc.diana], ids=["linkage", "diana"])
def test_a_refused_tree_offers_what_would_fit(monkeypatch, small_budget, call, free, offered):
    monkeypatch.setattr(control, "free_host_memory", lambda: free)
    with pytest.raises(MemoryError) as refusal:
        call(np.broadcast_to(np.arange(128.0), (20_000, 128)))
    assert re.findall("single|ward|middle_out|float32", str(refusal.value)) == offered


@pytest.mark.parametrize("shape", [(20_000, 2), (2500, 256)], ids=["short rows", "long rows"])
@pytest.mark.parametrize("name", ["scale", "kmeans", "ward", "single", "middle_out", "pca"])
def test_a_call_stays_within_the_size_that_it_states(monkeypatch, rng, name, shape):
    x, stated = rng.random(shape) * 0.5 ** np.arange(shape[1]).clip(max=8), []
    monkeypatch.setattr(control.Control, "require", lambda _, n_bytes, *words: stated.append(n_bytes))
    with xc.memory_budget(2**18):
        CALLS[name](x[: shape[0] // 2])  # The compiler's own memory is counted apart.
        tracemalloc.start()
        CALLS[name](x)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak <= max(stated) + 2**22


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_compiler_is_not_loaded_without_room_for_it():
    code = """
import resource, numpy as np, xpcluster as xc
pages = int(open("/proc/self/statm").read().split()[0])
resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + 2**27, resource.RLIM_INFINITY))
xc.pdist(np.ones((1000, 16)))
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "MemoryError: The compiled kernels need" in done.stderr
