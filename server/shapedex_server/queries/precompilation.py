"""Compilation of the kernels of a first shape query in a child process, while the parent compiles those of an add.

Numba compiles one kernel at a time in a process. The child writes to the disk cache, from which the parent then loads.
"""

import atexit
import subprocess
import sys
import time
from contextlib import suppress
from functools import cache

import numpy as np

from shapedex_server.distances.features import compute_features
from shapedex_server.distances.fourier_coefficients import POSE_SIZE
from shapedex_server.metrics.euclidean import EuclideanMetric
from shapedex_server.metrics.selection import RowSelection
from shapedex_server.queries.motifs import assign_motifs
from shapedex_server.runtime.cancellation import CancellationToken
from shapedex_server.runtime.execution import CPU_COUNT

_TIMEOUT_SECONDS = 20  # after it, the parent compiles what is missing
_POLL_SECONDS = 0.05

_children: list[subprocess.Popen[bytes]] = []


@cache
def start_precompilation() -> None:
    """Start the child process, once, if there is a core for it. It is killed when the interpreter exits."""
    if CPU_COUNT > 1:
        with suppress(OSError):
            null = subprocess.DEVNULL
            _children.append(
                subprocess.Popen([sys.executable, "-P", "-m", __name__], stdin=null, stdout=null, stderr=null)
            )
            atexit.register(_kill_children)


def wait_for_precompilation(cancellation: CancellationToken) -> None:
    """Wait for the child process, if any, so that this process does not compile the same kernels."""
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while any(child.poll() is None for child in _children) and time.monotonic() < deadline:
        cancellation.raise_if_cancelled()
        time.sleep(_POLL_SECONDS)
    _kill_children()


def _kill_children() -> None:
    for child in _children:
        child.kill()
        child.wait()


if __name__ == "__main__":
    features = compute_features(np.eye(2, 8, dtype=np.float32), np.zeros((2, POSE_SIZE), np.float32))
    assign_motifs(EuclideanMetric(RowSelection(features)), 1, np.inf, linked=False)
