"""Registration of the table functions in a DuckDB connection.

DuckDB has no Python table functions, so each is a temporary table macro over two scalar functions. One returns the rows
of each call as a list of structs. The other is evaluated when the statement is bound, and returns the SELECT that
extracts a typed column for each of the collection's metadata keys.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Container
from contextlib import suppress
from functools import cache, wraps
from typing import Any

import numpy as np
import pyarrow

from shapedex.results.columns import merge_metadata_columns
from shapedex.sql.functions import SEGMENT_COLUMNS, TableFunction, declare_functions
from shapedex_proto.common.errors import Error, InvalidInput
from shapedex_proto.v1 import service_pb2 as api

_SQL_TYPES = {
    **{"bool": "BOOLEAN", "int16": "SMALLINT", "int32": "INTEGER", "int64": "BIGINT", "double": "DOUBLE"},
    **{"string": "VARCHAR", "binary": "BLOB", "list<item: int32>": "INTEGER[]"},
}
_TYPE_NAME = re.compile(r"[A-Z]+(\[\])*")
_ROTATIONS_MACRO = """
    CREATE OR REPLACE TEMP MACRO read_sax_rotations(collection, filter := NULL) AS TABLE
    SELECT shape_id, shift, substr(sax_word || sax_word, shift + 1, length(sax_word)) AS word FROM (
        SELECT id AS shape_id, sax_word, unnest(range(length(sax_word))) AS shift
        FROM read_shapes(collection, filter := filter)
    )
"""

_get_functions = cache(declare_functions)


class FunctionRegistry:
    """The table functions of `database`, a `Database`."""

    def __init__(self, database: Any) -> None:
        self._database = database
        self.error: Error | None = None
        """The last error of a function. DuckDB's exception contains only its text."""

    def register_functions(self, connection: Any, names: Container[str] | None = None) -> None:
        """Create the functions in `connection`, or only those in `names`, replacing any that it has."""
        needs_rotations = names is None or "read_sax_rotations" in names
        for function in _get_functions():
            if names is None or function.name in names or (needs_rotations and function.name == "read_shapes"):
                self._register_function(connection, function)
        if needs_rotations:
            connection.execute(_ROTATIONS_MACRO)

    def _register_function(self, connection: Any, function: TableFunction) -> None:
        columns = ", ".join(f"{_quote_name(field.name)} {_SQL_TYPES[str(field.type)]}" for field in function.schema)
        rows_name, select_name = f"shapedex_{function.name}_rows", f"shapedex_{function.name}_select"
        self._create_scalar(
            connection,
            rows_name,
            lambda arguments, queries: self._fetch_rows(function, arguments.to_pylist(), queries.to_pylist()),
            f"STRUCT({columns})[]",
            type="arrow",
            side_effects=True,  # Otherwise EXPLAIN runs the query, and a prepared statement reuses its rows.
        )
        self._create_scalar(
            connection,
            select_name,
            lambda names, metric: self._build_select(function, metric, *json.loads(names)),
            "VARCHAR",
        )
        arguments = {name: _quote_name(name.replace("where", "filter")) for name in function.option_names}
        positional = ["collection", *filter(None, ["other" if function.needs_other else None, function.query_name])]
        parameters = ", ".join([*positional, *(f"{name} := NULL" for name in arguments.values())])
        arguments |= {name: name for name in positional if name != function.query_name}
        packed = ", ".join(f"'{name}', {parameter}" for name, parameter in arguments.items())
        query, other = function.query_name or "true", arguments.get("other", "collection")
        metric = "metric" if SEGMENT_COLUMNS[0] in function.schema.names else "NULL"
        connection.execute(f"""
            CREATE OR REPLACE TEMP MACRO {function.name}({parameters}) AS TABLE
            WITH shapedex_rows AS (
                SELECT unnest({rows_name}(json_object({packed}), to_json({query})), max_depth := 2)
            )
            FROM query({select_name}(json_array(collection::VARCHAR, {other}::VARCHAR), {metric}::VARCHAR))
        """)

    def _create_scalar(self, connection: Any, name: str, compute: Callable, return_type: str, **options: Any) -> None:
        @wraps(compute)
        def record_error(*values: Any) -> Any:
            try:
                return compute(*values)
            except Error as error:
                self.error = error
                raise

        with suppress(Exception):  # DuckDB raises if there is no such function.
            connection.remove_function(name)
        connection.create_function(name, record_error, ["VARCHAR"] * 2, return_type, null_handling="special", **options)

    def _fetch_rows(self, function: TableFunction, arguments: list[str], queries: list[str | None]) -> Any:
        """Return a list of rows for each call. Calls that differ only in their queries share one request."""
        calls_by_arguments: dict[str, list[int]] = defaultdict(list)
        for index, (text, query) in enumerate(zip(arguments, queries, strict=True)):
            if query is not None:
                calls_by_arguments[text].append(index)
        batches, call_indices = [function.schema.empty_table()], [np.empty(0, np.intp)]
        for text, calls in calls_by_arguments.items():
            values = json.loads(text)
            # A statement can call the scalar function directly, so only declared parameters are passed on.
            names = (*function.option_names, *(["other"] if function.needs_other else []))
            options = {name: values[name] for name in names if values.get(name) is not None}
            inputs = [[json.loads(queries[call] or "") for call in calls]] if function.query_name else []
            for batch, query_indices in function.run(
                self._database.collection(_validate_name(values.get("collection"))), *inputs, **options
            ):
                batch = _cast_batch(batch, function.schema)
                if query_indices is None:
                    batches += [batch] * len(calls)
                    call_indices.append(np.repeat(calls, len(batch)))
                else:
                    batches.append(batch)
                    call_indices.append(np.take(calls, query_indices))
        table, row_calls = pyarrow.concat_tables(batches), np.concatenate(call_indices)
        if (np.diff(row_calls) < 0).any():
            table = table.take(np.argsort(row_calls, kind="stable"))
        offsets = np.r_[0, np.cumsum(np.bincount(row_calls, minlength=len(arguments)))].astype(np.int32)
        rows = pyarrow.StructArray.from_arrays(
            [column.combine_chunks() for column in table.columns], fields=function.schema
        )
        return pyarrow.ListArray.from_arrays(_to_offsets(offsets), rows)

    def _read_metadata_types(self, name: str | None) -> list[tuple[str, str]]:
        """Return each metadata key of the collection `name`, with its SQL type."""
        request = api.ListCollectionsRequest(name=_validate_name(name), metadata_types=True)
        return sorted(self._database.transport.call("ListCollections", request).collections[0].metadata_types.items())

    def _build_select(self, function: TableFunction, metric: str | None, name: str | None, other: str | None) -> str:
        """Return the SELECT of the rows' columns under `metric`, with one for each metadata key of the collections."""
        documents = [column for column in function.schema.names if column.endswith("metadata")]
        omitted = {*documents, *(() if metric == "partial" else SEGMENT_COLUMNS)}
        columns = {column: _quote_name(column) for column in function.schema.names if column not in omitted}
        types_by_name = {key: self._read_metadata_types(key) for key in {name, other or name} if documents}
        metadata = [
            (document.removesuffix("metadata"), key, _build_extraction(document, key, sql_type))
            for document in documents
            for key, sql_type in types_by_name[(other or name) if document == "b_metadata" else name]
        ]
        items = (f"{value} AS {_quote_name(key)}" for key, value in merge_metadata_columns(columns, metadata).items())
        return f"SELECT {', '.join(items)} FROM shapedex_rows"


def _build_extraction(document: str, key: str, sql_type: str) -> str:
    """Return the SQL expression of `key` in the JSON column `document`."""
    pointer = ("/" + key.replace("~", "~0").replace("/", "~1")).replace("'", "''")
    sql_type = sql_type if _TYPE_NAME.fullmatch(sql_type) else "VARCHAR"  # A server must not be able to inject SQL.
    return f"TRY_CAST({document}::JSON {'->' if sql_type.endswith('[]') else '->>'} '{pointer}' AS {sql_type})"


def _validate_name(name: Any) -> str:
    if not isinstance(name, str):
        raise InvalidInput(f"collection must be the name of a collection, got {name!r:.80}")
    return name


def _cast_batch(batch: Any, schema: Any) -> Any:
    """Return the columns of `schema` from `batch`. Those that only some metrics return are null if it lacks them."""
    columns = [
        batch[field.name].cast(field.type)
        if field.name in batch.schema.names
        else pyarrow.nulls(len(batch), field.type)
        for field in schema
    ]
    return pyarrow.Table.from_arrays(columns, schema=schema)


def _to_offsets(offsets: np.ndarray) -> Any:
    """Wrap int32 `offsets` without `pyarrow.array`, which imports pandas if it is installed."""
    return pyarrow.Array.from_buffers(pyarrow.int32(), len(offsets), [None, pyarrow.py_buffer(offsets)])


def _quote_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
