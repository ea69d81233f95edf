"""Execution of a validated query, with its rows serialised as an Arrow IPC stream of limited size."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import duckdb
from arro3.core import RecordBatchReader, Schema, Table
from arro3.io import write_ipc_stream

from shapedex_proto.common.errors import Error, InvalidInput, LimitExceeded, StoreError
from shapedex_server.store.corruption import is_corruption_message
from shapedex_server.store.sql.hints import quote_identifier

OUT_OF_MEMORY_MESSAGE = "the query needs more memory than its limit: filter, aggregate or build smaller values"

_MAX_ERROR_LENGTH = 2000
_WIDE_INTEGER_TYPE = re.compile(r"\b(UHUGEINT|BIGNUM)(?=$|[\[,)])")
_STREAM_ERROR_PREFIX = re.compile(r"C Data interface error: (IOError: )?")


class Query(NamedTuple):
    """The SQL `text` to run, its user-supplied parts as statements to validate, and the limits on its result."""

    text: str
    untrusted_statements: tuple[str, ...]
    parameters: list | dict | None
    max_rows: int
    max_bytes: int


def restrict_connection(connection: duckdb.DuckDBPyConnection, directory: Path, *other_directories: Path) -> None:
    """Deny the database of `connection` access to extensions, Python variables and files outside the directories."""
    connection.execute("SET GLOBAL temp_directory = ?", [str(directory)])
    connection.execute("SET GLOBAL allowed_directories = ?", [list(map(str, (directory, *other_directories)))])
    connection.execute("SET GLOBAL allowed_configs = ['operator_memory_limit', 'memory_limit']")
    for setting in ("autoinstall_known_extensions", "autoload_known_extensions", "python_enable_replacements"):
        connection.execute(f"SET GLOBAL {setting} = false")
    connection.execute("SET GLOBAL enable_external_access = false; SET GLOBAL lock_configuration = true")


def execute_query(cursor: duckdb.DuckDBPyConnection, query: Query, batch_size: int | None = None) -> bytes:
    """Return the rows of `query` as an Arrow IPC stream, with each field's SQL type in its metadata as `sql_type`.

    The limits are checked every `batch_size` rows. None selects DuckDB's default of 131,072, which avoids importing
    pyarrow but can take gigabytes if the rows are wide.
    """
    relation = cursor.sql(query.text, params=query.parameters or None)
    sql_types = relation.types
    relation = _cast_wide_integers(relation)
    reader = RecordBatchReader.from_stream(relation.to_arrow_reader(batch_size) if batch_size else relation)
    fields = zip(map(reader.schema.field, range(len(sql_types))), map(str, sql_types), strict=True)
    schema = Schema([field.with_metadata({**field.metadata_str, "sql_type": name}) for field, name in fields])
    batches, row_count, byte_count = [], 0, 0
    for batch in reader:
        row_count, byte_count = row_count + batch.num_rows, byte_count + batch.nbytes
        if row_count > query.max_rows:
            raise LimitExceeded(f"the result has more than {query.max_rows:,} rows: add a LIMIT or increase `max_rows`")
        if byte_count > query.max_bytes:
            raise LimitExceeded(f"the result exceeds {query.max_bytes >> 20} MiB: select fewer rows or columns")
        batches.append(batch.with_schema(schema))
    write_ipc_stream(Table.from_batches(batches, schema=schema), buffer := io.BytesIO(), compression=None)
    return buffer.getvalue()


def _cast_wide_integers(relation: duckdb.DuckDBPyRelation) -> duckdb.DuckDBPyRelation:
    """Cast UHUGEINT and BIGNUM to text, because Arrow would receive them wrapped around or as opaque bytes."""
    sql_types = list(map(str, relation.types))
    if sql_types == (cast_types := [_WIDE_INTEGER_TYPE.sub("VARCHAR", sql_type) for sql_type in sql_types]):
        return relation
    columns = enumerate(zip(cast_types, map(quote_identifier, relation.columns), strict=True), 1)
    return relation.project(", ".join(f"#{position}::{sql_type} AS {name}" for position, (sql_type, name) in columns))


@contextmanager
def translate_errors() -> Iterator[None]:
    """Convert DuckDB's exceptions to shapedex errors. Those raised while streaming are identified only by text."""
    try:
        yield
    except Error:
        raise
    except MemoryError:
        raise LimitExceeded(OUT_OF_MEMORY_MESSAGE) from None
    except Exception as error:
        if not isinstance(error, duckdb.Error) and not _STREAM_ERROR_PREFIX.match(str(error)):
            raise
        message = _STREAM_ERROR_PREFIX.sub("", str(error), count=1)[:_MAX_ERROR_LENGTH]
        if re.match("Out of Memory|.*bad_alloc", message):
            raise LimitExceeded(OUT_OF_MEMORY_MESSAGE) from None
        is_store_error = re.match("FATAL|IO Error|Connection Error", message) or is_corruption_message(message)
        raise (StoreError if is_store_error else InvalidInput)(message) from None
