"""The server process: logging, warm-up, heap trimming and signals."""

import ctypes
import logging
import platform
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path

from shapedex_proto.common.errors import Cancelled
from shapedex_server.rpc.config import Config
from shapedex_server.rpc.logs import configure_logging
from shapedex_server.rpc.server import Server
from shapedex_server.runtime.execution import Executor
from shapedex_server.service.warmup import warm_kernels

# SIGBREAK is what a Windows console or service wrapper sends.
_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGINT", "SIGBREAK") if hasattr(signal, name)]
_POLL_SECONDS, _TRIM_INTERVAL_SECONDS = 0.1, 5

# By default glibc retains the peak allocation of each thread's arena, and a server has hundreds of threads.
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # From malloc.h.
_LARGE_BLOCK_BYTES = 4 << 20

logger = logging.getLogger("shapedex")


def run_server(
    path: Path, config: Config, *, drain_seconds: float, warm_up: bool, verbose: bool, log_format: str
) -> None:
    """Serve until SIGTERM or SIGINT. A second signal terminates the process, which loses no acknowledged write.

    Args:
        path: The store file.
        config: The network and authentication settings.
        drain_seconds: How long running calls may continue after the first signal.
        warm_up: Whether to load the indexes and compile the kernels in the background at start-up.
        verbose: Whether to log every call.
        log_format: "text" or "json".
    """
    configure_logging(log_format, verbose)
    if _GLIBC:  # Otherwise glibc raises both thresholds to the size of the largest block freed so far.
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, _LARGE_BLOCK_BYTES)
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, _LARGE_BLOCK_BYTES)
    stop_signals, reload_signals = _install_stop_handlers(), list[int]()
    if hasattr(signal, "SIGHUP"):  # Without it, changed files are still found by polling.
        signal.signal(signal.SIGHUP, lambda number, _: reload_signals.append(number))
    server, warmup_executor = Server(path, config), Executor()
    try:
        if warm_up:
            threading.Thread(target=_warm_server, args=(server, warmup_executor), name="shapedex-warmup").start()
        _wait_for_stop(server, stop_signals, reload_signals)
        logger.info("stopping; running calls have %g s to finish", drain_seconds)
    finally:
        warmup_executor.cancellation.cancel()
        server.stop(drain_seconds)
    logger.info("stopped")


def _install_stop_handlers() -> list[int]:
    """Return a list that receives the first stop signal, after which the default handlers apply."""
    stop_signals = []

    def handle_signal(number: int, _: object) -> None:
        stop_signals.append(number)
        for stop_signal in _STOP_SIGNALS:
            signal.signal(stop_signal, signal.SIG_DFL)

    for stop_signal in _STOP_SIGNALS:
        signal.signal(stop_signal, handle_signal)
    return stop_signals


def _wait_for_stop(server: Server, stop_signals: list[int], reload_signals: list[int]) -> None:
    last_trim_time = time.monotonic()
    while not stop_signals:
        time.sleep(_POLL_SECONDS)
        if reload_signals:
            reload_signals.clear()
            server.request_reload()
        if _GLIBC and time.monotonic() - last_trim_time > _TRIM_INTERVAL_SECONDS:
            _GLIBC.malloc_trim(ctypes.c_size_t(0))
            last_trim_time = time.monotonic()


def _warm_server(server: Server, executor: Executor) -> None:
    """Load every index and kernel. Calls are served concurrently, and wait for what they need."""
    logger.info("warming up; the first run compiles the kernels")
    try:
        with suppress(Cancelled):
            for settings in server.engine.list_collections():
                server.engine.get_shapes(settings.name, executor)
            warm_kernels(executor)
            server.state.is_warm = True
            logger.info("warm")
    except Exception:
        logger.warning("the warm-up failed, so the first calls will be slow", exc_info=True)
