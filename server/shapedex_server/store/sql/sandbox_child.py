"""The sandbox process: reads requests from standard input, and writes their rows or errors to standard output.

Each request runs in a new in-memory database. Its table functions call the server through the same pipes.
"""

import faulthandler
import json
import os
import pickle
import pkgutil
import struct
import sys
import threading
import time
from contextlib import chdir
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple, NoReturn

import duckdb

from shapedex_proto.common.errors import Error
from shapedex_proto.common.sql_functions import TABLE_FUNCTION_PROVIDER
from shapedex_server.store.scripts import read_macros
from shapedex_server.store.sql.execution import Query, execute_query, restrict_connection, translate_errors
from shapedex_server.store.sql.validation import parse_and_validate

FRAME_HEADER = struct.Struct("<BQ")
"""A `FrameKind`, and the size of the payload that follows."""
IDLE_TIMEOUT_SECONDS = 60

_MAX_MEMORY_BYTES = 1 << 30
# Joins, sorts and aggregates spill to disk at half of the limit. The rest is for DuckDB's untracked allocations.
_DUCKDB_SETTINGS = {"memory_limit": "512MiB", "max_temp_directory_size": "4GiB", "threads": "2"}
_GRACE_SECONDS = 5
_MEMORY_POLL_SECONDS = 0.005  # A thread fills about 50 MB in this time.
_PIPE_LOCK = threading.Lock()  # DuckDB calls the table functions from several threads.


class FrameKind(IntEnum):
    ROWS = 0
    ERROR = 1
    CALL = 2


class SandboxRequest(NamedTuple):
    """A query, the statements that define its tables, its table functions, its Parquet directory, and its timeout."""

    query: Query
    table_statements: list[str]
    function_names: frozenset[str]
    directory: Path
    timeout: float


class _PandasBlocker:
    """pyarrow and DuckDB import pandas if they can, which takes half a second and a tenth of the memory limit."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def _limit_memory() -> None:
    if sys.platform == "linux":
        import resource

        inherited_limit, _ = resource.getrlimit(resource.RLIMIT_DATA)
        limit = (
            _MAX_MEMORY_BYTES if inherited_limit == resource.RLIM_INFINITY else min(inherited_limit, _MAX_MEMORY_BYTES)
        )
        resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    else:
        threading.Thread(target=monitor_memory, args=(_MAX_MEMORY_BYTES,), daemon=True).start()


def monitor_memory(max_bytes: int) -> None:
    """Exit once this process uses over `max_bytes`. macOS does not enforce RLIMIT_DATA, and Windows lacks it."""
    import psutil

    process = psutil.Process()
    field = "vms" if sys.platform == "win32" else "rss"  # There, `vms` is the commit charge, which includes swap.
    while getattr(process.memory_info(), field) <= max_bytes:
        time.sleep(_MEMORY_POLL_SECONDS)
    os._exit(1)


def _send_frame(kind: FrameKind, payload: bytes) -> None:
    sys.stdout.buffer.writelines([FRAME_HEADER.pack(kind, len(payload)), payload])
    sys.stdout.buffer.flush()


def _call_method(method_name: str, request: bytes) -> list[bytes]:
    """Return the server's responses. If the RPC fails, the server kills this process and reports the error itself."""
    with _PIPE_LOCK:
        _send_frame(FrameKind.CALL, method_name.encode() + b"\0" + request)
        return list(iter(lambda: pickle.load(sys.stdin.buffer), None))


def _run_request(connection: duckdb.DuckDBPyConnection, request: SandboxRequest) -> bytes:
    for text in request.query.untrusted_statements:
        parse_and_validate(text, request.function_names)
    connection.execute("SET enable_progress_bar = false")
    if request.table_statements:
        connection.execute(";".join([*request.table_statements, read_macros()]))
    restrict_connection(connection, request.directory)
    if not request.function_names:
        return execute_query(connection, request.query)
    registry = pkgutil.resolve_name(TABLE_FUNCTION_PROVIDER)(connection, request.function_names, _call_method)
    try:
        return execute_query(connection, request.query)
    except Exception as error:
        raise registry.error or error from None


def _serve_requests() -> NoReturn:
    while True:
        faulthandler.dump_traceback_later(IDLE_TIMEOUT_SECONDS, exit=True)
        connection = duckdb.connect(config={**_DUCKDB_SETTINGS})  # before the request, which then does not wait for it
        request = pickle.load(sys.stdin.buffer)
        # The server enforces the timeout. This timer terminates the process if the server has been killed.
        faulthandler.dump_traceback_later(min(request.timeout + _GRACE_SECONDS, 86_400), exit=True)
        try:
            # With relative file names, glob characters in the store's path have no effect.
            with translate_errors(), chdir(request.directory), connection:
                frame = FrameKind.ROWS, _run_request(connection, request)
        except Error as error:
            frame = FrameKind.ERROR, json.dumps([error.status, str(error)]).encode()
        _send_frame(*frame)


def main() -> None:
    _limit_memory()
    sys.meta_path.insert(0, _PandasBlocker())
    try:
        _serve_requests()
    finally:
        os._exit(1)  # Skips the interpreter's and DuckDB's teardown.


if __name__ == "__main__":
    main()
