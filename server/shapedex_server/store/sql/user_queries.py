"""Users' SELECT statements and `where` conditions, run read-only and within limits of time, size and memory.

Every text is validated. Queries of bounded cost run on the live store, and the others in a sandbox.
"""

import io
import sys
from collections.abc import Callable

import duckdb
import numpy as np
from arro3.io import read_ipc_stream

from shapedex_proto.common.errors import InvalidInput, LimitExceeded
from shapedex_server.store.scope import is_scoped
from shapedex_server.store.sql.cost_check import has_bounded_cost
from shapedex_server.store.sql.execution import Query, execute_query, translate_errors
from shapedex_server.store.sql.hints import explain_condition_error, explain_select_error
from shapedex_server.store.sql.sandbox import run_in_sandbox
from shapedex_server.store.sql.sandbox_process import MethodServer
from shapedex_server.store.sql.watchdog import Watchdog

MAX_RESULT_BYTES = 128 << 20
MAX_TEXT_LENGTH = 1_000_000

_OPERATOR_MEMORY_LIMIT = "192MB"  # Sorts and aggregates on the live store spill above this, to leave memory for writes.
_BATCH_SIZE = 2048  # DuckDB's vector size, which the cost check assumes.


def run_select(
    cursor: duckdb.DuckDBPyConnection,
    text: str,
    parameters: list | dict | None = None,
    *,
    max_rows: int,
    timeout: float,
    is_cancelled: Callable[[], bool],
    max_bytes: int = MAX_RESULT_BYTES,
    serve_method: MethodServer | None = None,
) -> bytes:
    """Return all rows of a read-only statement as an Arrow IPC stream.

    Args:
        cursor: A cursor in a read-only transaction.
        text: The user's statement.
        parameters: Its positional or named parameters.
        max_rows: The row count above which `LimitExceeded` is raised. A result is never truncated.
        timeout: The time limit in seconds.
        is_cancelled: Returns whether the call has been cancelled.
        max_bytes: The result size above which `LimitExceeded` is raised.
        serve_method: Serves the RPCs of the table functions, which are refused without it.
    """
    query = Query(text, (text,), parameters, max_rows, max_bytes)
    try:
        return _run_query(cursor, query, Watchdog(timeout, is_cancelled), _BATCH_SIZE, serve_method)
    except InvalidInput as error:
        raise InvalidInput(explain_select_error(str(error))) from None


def select_ids(
    cursor: duckdb.DuckDBPyConnection,
    relation_sql: str,
    condition: str,
    *,
    timeout: float,
    is_cancelled: Callable[[], bool],
) -> np.ndarray:
    """Return the ascending int64 `id` column of the trusted SELECT `relation_sql`, filtered by the user's `condition`.

    `cursor`, `timeout` and `is_cancelled` are as in `run_select`.
    """
    # A condition that parses both with and without parentheses is balanced and appends no clause.
    clause = f"WHERE (\n{condition}\n)"
    statements = (f"SELECT 1 WHERE {condition}", f"SELECT 1 {clause}")
    query = Query(f"SELECT id FROM ({relation_sql}) AS shapes {clause}", statements, None, sys.maxsize, sys.maxsize)
    try:
        batches = read_ipc_stream(io.BytesIO(_run_query(cursor, query, Watchdog(timeout, is_cancelled), None)))
    except InvalidInput as error:
        with cursor.cursor() as new_cursor:  # The error has aborted the transaction of `cursor`.
            message = explain_condition_error(new_cursor, relation_sql, condition, str(error))
        raise InvalidInput(f"where: {message}") from None
    return np.sort(np.concatenate([np.empty(0, np.int64), *(batch.column(0).to_numpy() for batch in batches)]))


def _run_query(
    cursor: duckdb.DuckDBPyConnection,
    query: Query,
    watchdog: Watchdog,
    batch_size: int | None,
    serve_method: MethodServer | None = None,
) -> bytes:
    if len(query.text) > MAX_TEXT_LENGTH:
        raise LimitExceeded(f"the SQL is over {MAX_TEXT_LENGTH:,} characters long: pass long lists as parameters")
    if "\0" in query.text:  # Parts of DuckDB treat it as the end of the text.
        raise InvalidInput("the SQL contains a NUL character")
    with translate_errors(), watchdog:
        watchdog.abort_callbacks.append(cursor.interrupt)
        if is_scoped(cursor) or not all(
            has_bounded_cost(text, query.parameters) for text in query.untrusted_statements
        ):
            return run_in_sandbox(cursor, query, watchdog, serve_method)
        cursor.execute(f"SET operator_memory_limit = '{_OPERATOR_MEMORY_LIMIT}'")
        return execute_query(cursor, query, batch_size)
