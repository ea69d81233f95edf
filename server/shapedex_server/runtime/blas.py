"""A limit of one BLAS thread, for calls that make many small matrix products or make them on the thread pool.

BLAS threads busy-wait for each other. On a loaded machine they made a cross-validation ten times as slow.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_lock = threading.Lock()
_limits = ExitStack()
_holder_count = 0


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Apply the limit, which is process-wide, from the first concurrent entry to the last exit."""
    from threadpoolctl import threadpool_limits

    global _holder_count
    with _lock:
        if not _holder_count:
            _limits.enter_context(threadpool_limits(1, "blas"))
        _holder_count += 1
    try:
        yield
    finally:
        with _lock:
            _holder_count -= 1
            if not _holder_count:
                _limits.close()
