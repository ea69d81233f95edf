"""The parent's handle to a sandbox process, which runs one statement at a time and is then reused."""

import atexit
import json
import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from shapedex_proto.common.errors import LimitExceeded, create_error
from shapedex_server.runtime.cancellation import CancellationToken
from shapedex_server.store.sql import sandbox_child
from shapedex_server.store.sql.execution import OUT_OF_MEMORY_MESSAGE
from shapedex_server.store.sql.sandbox_child import FRAME_HEADER, FrameKind, SandboxRequest

type MethodServer = Callable[[str, bytes, CancellationToken], Iterator[bytes]]
"""Takes the name of an RPC that a table function calls and its serialised request, and yields the responses."""

# Each BLAS thread's buffer, and the address space that Arrow's own allocator reserves, count towards the memory limit.
_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "ARROW_DEFAULT_MEMORY_POOL": "system"}


class SandboxProcess:
    def __init__(self) -> None:
        command = [sys.executable, "-P", "-m", sandbox_child.__name__]
        pipe, environment = subprocess.PIPE, os.environ | _ENVIRONMENT
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=environment)
        self.cancellation = CancellationToken()
        self.idle_since: float | None = None
        """None until it has run a statement."""

    def run_request(self, request: SandboxRequest, serve_method: MethodServer | None) -> bytes:
        """Return the rows of `request`, serving the RPCs of its table functions with `serve_method`."""
        try:
            self._send_message(request)
            while (frame := self._receive_frame())[0] == FrameKind.CALL and serve_method:
                method_name, _, payload = frame[1].partition(b"\0")
                for response in serve_method(method_name.decode(), payload, self.cancellation):
                    self._send_message(response)
                self._send_message(None)
        except EOFError:
            status = self._process.wait()
            raise LimitExceeded(
                f"the query's process exited with status {status}, probably because {OUT_OF_MEMORY_MESSAGE}"
            ) from None
        if frame[0] != FrameKind.ROWS:
            raise create_error(*json.loads(frame[1]))
        return frame[1]

    def kill(self) -> None:
        """Stop the process and any RPC that it is waiting for. Any thread may call this."""
        self.cancellation.cancel()
        self._process.kill()

    def close(self) -> None:
        self.kill()
        with suppress(OSError), self._process:
            pass

    def _send_message(self, message: object) -> None:
        assert self._process.stdin
        try:
            pickle.dump(message, self._process.stdin)
            self._process.stdin.flush()
        except OSError:  # A closed pipe raises EINVAL on Windows, and EPIPE elsewhere.
            raise EOFError from None

    def _receive_frame(self) -> tuple[int, bytes]:
        """Return a frame's kind and payload. The process runs users' SQL, so nothing from it is unpickled."""
        assert self._process.stdout
        if len(header := self._process.stdout.read(FRAME_HEADER.size)) == FRAME_HEADER.size:
            kind, size = FRAME_HEADER.unpack(header)
            if len(payload := self._process.stdout.read(size)) == size:
                return kind, payload
        raise EOFError


_idle_processes: dict[int, list[SandboxProcess]] = {}
"""By the id of their parent, because a forked child must not share them."""


def acquire_process() -> SandboxProcess:
    """Return an idle process, or start one. Starting takes about as long as a hundred small statements."""
    with suppress(LookupError):
        while process := _idle_processes[os.getpid()].pop():
            if time.monotonic() - (process.idle_since or 0) < sandbox_child.IDLE_TIMEOUT_SECONDS / 2:
                return process
            process.close()
    return SandboxProcess()


def release_process(process: SandboxProcess) -> None:
    """Add `process`, which has finished its statement, to the idle pool."""
    process.idle_since = time.monotonic()
    _idle_processes.setdefault(os.getpid(), []).append(process)


@atexit.register
def close_idle_processes() -> None:
    for process in _idle_processes.pop(os.getpid(), []):
        process.close()
