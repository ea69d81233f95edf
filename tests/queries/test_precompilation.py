"""The child process that compiles the kernels of a first query."""

import numba
import numpy as np
from PIL import Image

import shapedex
from shapedex_server.forest.bounds import compute_max_costs
from shapedex_server.queries import precompilation
from shapedex_server.runtime import jit


def test_first_query_waits_for_the_child_that_a_cache_miss_starts(tmp_path, monkeypatch):
    monkeypatch.setattr(precompilation, "CPU_COUNT", 2)
    monkeypatch.setattr(precompilation, "_TIMEOUT_SECONDS", 300)
    monkeypatch.setattr(precompilation, "_children", children := [])
    monkeypatch.setattr(jit._NOTICE, "is_logged", False)
    precompilation.start_precompilation.cache_clear()
    Image.fromarray(np.pad(np.full((40, 60), 255, np.uint8), 20)).save(tmp_path / "a.png")
    with shapedex.connect(tmp_path / "store.duckdb") as db:
        collection = db.create_collection("shapes")
        collection.add(tmp_path / "a.png")
        numba.njit(compute_max_costs)(2, 1.0)  # a function of the package, with no cache
        assert len(collection.motifs()) == 0
    assert [child.returncode for child in children] == [0]
