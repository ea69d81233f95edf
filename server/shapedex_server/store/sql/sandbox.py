"""Execution of a query in a memory-limited child process, on a copy of the columns that it references.

Only a process can be given a hard memory limit and be killed at any time, and a second process cannot open the store.
"""

import re
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import pairwise
from pathlib import Path

import duckdb

from shapedex_proto.common.errors import InvalidInput, LimitExceeded
from shapedex_proto.common.sql_functions import TABLE_FUNCTION_NAMES
from shapedex_server.runtime.clients import ClientSemaphore
from shapedex_server.store.scripts import read_macros, read_script
from shapedex_server.store.sql.execution import OUT_OF_MEMORY_MESSAGE, Query
from shapedex_server.store.sql.sandbox_child import SandboxRequest
from shapedex_server.store.sql.sandbox_process import MethodServer, SandboxProcess, acquire_process, release_process
from shapedex_server.store.sql.watchdog import POLL_SECONDS, Watchdog

# These bound the total memory of all sandboxes. A table function's own SQL, such as its filter, runs while its
# statement holds a slot, so it has a separate one; it cannot call a table function in turn.
_PROCESS_SLOTS = ClientSemaphore(per_client_limit=2, total_limit=6), ClientSemaphore(per_client_limit=1, total_limit=3)
_thread_state = threading.local()
_LARGE_COLUMNS = {"series", "outline", "thumbnail"}
_INTROSPECTION_PREFIXES = ("duckdb_", "pragma_", "information_schema", "histogram", "show", "pg_", "sqlite_")
_MISSING_COLUMN_MESSAGE = "shapedex did not copy this column"
_ROW_GROUP_SIZE = 8192  # The Parquet writer buffers a row group, and a row can take many kilobytes.


def run_in_sandbox(
    cursor: duckdb.DuckDBPyConnection, query: Query, watchdog: Watchdog, serve_method: MethodServer | None = None
) -> bytes:
    """Return the rows of `query` as of the transaction of `cursor`. The child validates it; `watchdog` can kill it.

    The query may call the table functions only if there is a `serve_method`.
    """
    # The relation that wraps a `where` condition lists large columns that the condition rarely reads.
    identifiers = _find_identifiers(query.text) - _LARGE_COLUMNS
    identifiers |= _find_identifiers(" ".join(query.untrusted_statements))
    views = re.findall(r"VIEW (\w+) AS(.*?);", read_macros(), re.DOTALL)
    identifiers |= _find_identifiers(" ".join(definition for view, definition in views if view in identifiers))
    with _acquire_slot(watchdog) as is_nested:
        serve_method, copy_all_columns, process = None if is_nested else serve_method, False, acquire_process()
        while True:
            is_reused = process.idle_since is not None
            try:
                return _run_child(process, cursor, query, identifiers, watchdog, serve_method, copy_all_columns)
            except InvalidInput as error:
                # A query can read a column without naming it, as `*` does.
                if copy_all_columns or _MISSING_COLUMN_MESSAGE not in str(error):
                    raise
                copy_all_columns, process = True, acquire_process()
            except LimitExceeded as error:
                watchdog.raise_if_stopped()
                # Memory that an earlier statement fragmented must not count against this one.
                if not is_reused or OUT_OF_MEMORY_MESSAGE not in str(error):
                    raise
                process = SandboxProcess()


@contextmanager
def _acquire_slot(watchdog: Watchdog) -> Iterator[bool]:
    """Hold a process slot, and yield whether this thread already held one."""
    is_nested = getattr(_thread_state, "has_slot", False)
    while not _PROCESS_SLOTS[is_nested].acquire(timeout=POLL_SECONDS):
        watchdog.raise_if_stopped()
    try:
        _thread_state.has_slot = True
        yield is_nested
    finally:
        _thread_state.has_slot = is_nested
        _PROCESS_SLOTS[is_nested].release()


def _find_identifiers(text: str) -> set[str]:
    return set(re.findall(r"[a-z_]\w*", text.lower()))


def _refers_to_catalog(text: str) -> bool:
    """Return whether `text` may need the store's tables or macros, which take longer to define than most searches."""
    encoded, identifiers = text.encode(), set()
    for (start, token_type), (stop, _) in pairwise([*duckdb.tokenize(text), (len(encoded), None)]):
        if token_type != duckdb.token_type.string_const:  # A collection may have the name of a table.
            identifiers |= _find_identifiers(encoded[start:stop].decode(errors="replace"))
    return any(name in _get_catalog_names() or name.startswith(_INTROSPECTION_PREFIXES) for name in identifiers)


@cache
def _get_catalog_names() -> set[str]:
    script = read_script("schema.sql") + read_script("macros.sql")
    return set(re.findall(r"(?:TABLE IF NOT EXISTS|VIEW|MACRO) (\w+)", script))


def _run_child(
    process: SandboxProcess,
    cursor: duckdb.DuckDBPyConnection,
    query: Query,
    identifiers: set[str],
    watchdog: Watchdog,
    serve_method: MethodServer | None,
    copy_all_columns: bool,
) -> bytes:
    """Run `query` in `process`, which is then reused if it succeeded, and otherwise closed."""
    [(work_directory,)] = cursor.execute("SELECT current_setting('temp_directory')").fetchall()
    Path(work_directory).mkdir(exist_ok=True)
    watchdog.abort_callbacks.append(process.kill)
    with tempfile.TemporaryDirectory(prefix="sql-", dir=work_directory) as directory_name:
        directory = Path(directory_name)
        try:
            function_names = TABLE_FUNCTION_NAMES & identifiers if serve_method else frozenset()
            schema = _read_schema(cursor) if not function_names or _refers_to_catalog(query.text) else {}
            table_statements = [  # A new process imports DuckDB while the tables are copied.
                _copy_table(
                    cursor, table, columns, directory, identifiers | set(columns) if copy_all_columns else identifiers
                )
                for table, columns in schema.items()
            ]
            request = SandboxRequest(query, table_statements, function_names, directory, watchdog.timeout)
            rows = process.run_request(request, serve_method)
            watchdog.abort_callbacks.remove(process.kill)
            watchdog.raise_if_stopped()  # If this passes, the watchdog has not killed the process, and now cannot.
        except BaseException:
            process.close()
            raise
    release_process(process)
    return rows


def _read_schema(cursor: duckdb.DuckDBPyConnection) -> dict[str, dict[str, str]]:
    """Return the SQL type of each column of each table."""
    condition = "database_name = current_database() AND schema_name = 'main'"
    tables = cursor.execute(f"SELECT table_name FROM duckdb_tables() WHERE {condition}").fetchall()
    return {table: {row[0]: row[1] for row in cursor.execute(f'DESCRIBE "{table}"').fetchall()} for (table,) in tables}


def _copy_table(
    cursor: duckdb.DuckDBPyConnection, table: str, columns: dict[str, str], directory: Path, identifiers: set[str]
) -> str:
    """Copy the columns of `table` that are in `identifiers`, and return its CREATE statement for the child.

    Reading an omitted column raises an error, so an incomplete `identifiers` cannot cause a wrong result.
    """
    if table not in identifiers:
        return f'''CREATE TABLE "{table}" ({", ".join(f'"{name}" {columns[name]}' for name in columns)})'''
    copied = [name for index, name in enumerate(columns) if index == 0 or name in identifiers]
    path = str(directory / f"{table}.parquet").replace("'", "''")
    select = f'''SELECT {", ".join(f'"{name}"' for name in copied)} FROM "{table}"'''
    cursor.execute(f"COPY ({select}) TO '{path}' (ROW_GROUP_SIZE {_ROW_GROUP_SIZE})").fetchall()
    sources = {name: f'"{name}"' if name in copied else f"error('{_MISSING_COLUMN_MESSAGE}')" for name in columns}
    select_list = ", ".join(f'{sources[name]}::{sql_type} AS "{name}"' for name, sql_type in columns.items())
    return f"""CREATE VIEW "{table}" AS SELECT {select_list} FROM read_parquet('{table}.parquet')"""
