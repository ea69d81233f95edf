"""Validation, on DuckDB's parse tree, that a statement only reads the store."""

import functools
import json
import re
from collections.abc import Iterator
from typing import Any

import duckdb

from shapedex_proto.common.errors import InvalidInput, LimitExceeded
from shapedex_proto.common.sql_functions import TABLE_FUNCTION_NAMES

type Node = dict[str, Any]

_READ_ONLY_NODES = {"SELECT_NODE", "SET_OPERATION_NODE", "CTE_NODE", "RECURSIVE_CTE_NODE"}
_ALLOWED_TABLE_FUNCTIONS = {
    *("range", "generate_series", "unnest", "json_each", "json_tree", "histogram", "histogram_values"),
    *("pragma_table_info", "duckdb_tables", "duckdb_views", "duckdb_columns", "duckdb_functions"),
}
_FORBIDDEN_FUNCTIONS = {"nextval", "setval", "sleep_ms", "pg_sleep", "write_log", "current_setting"}
_ALLOWED_SCHEMAS = {"main", "information_schema"}
_READ_ONLY_MESSAGE = "SQL is read-only here: use one SELECT, DESCRIBE, SHOW TABLES or SUMMARIZE"


def parse_and_validate(text: str, function_names: frozenset[str] = TABLE_FUNCTION_NAMES) -> Node:
    """Return the parse tree of the single read-only statement in `text`, or raise `InvalidInput` with the cause.

    It may call those of shapedex's table functions that are in `function_names`.
    """
    statements = _parse_statements(text)
    if len(statements) != 1:
        raise InvalidInput(f"expected one SQL statement, got {len(statements)}")
    for node in iter_nodes(statements[0]):
        _validate_node(node, function_names)
    return statements[0]["node"]


def iter_nodes(tree: Any) -> Iterator[Node]:
    """Yield every node of the parse `tree`."""
    stack = [tree]
    while stack:
        subtree = stack.pop()
        if isinstance(subtree, dict):
            yield subtree
            stack.extend(subtree.values())
        elif isinstance(subtree, list):
            stack.extend(subtree)


def _validate_node(node: Node, function_names: frozenset[str]) -> None:
    node_type = str(node.get("type"))
    if node_type.endswith("_NODE") and node_type not in _READ_ONLY_NODES:
        raise InvalidInput(_READ_ONLY_MESSAGE)
    if (
        node_type == "TABLE_FUNCTION"
        and (name := node["function"].get("function_name", "")).lower() not in _ALLOWED_TABLE_FUNCTIONS | function_names
    ):
        if name.lower() in TABLE_FUNCTION_NAMES:
            raise InvalidInput(f"{name}() is not allowed in a filter: call it in a SQL statement")
        raise InvalidInput(
            f"{name}() is not allowed: SQL reads only the store, never files or the server's state. "
            f"The table functions are {', '.join(sorted(_ALLOWED_TABLE_FUNCTIONS | TABLE_FUNCTION_NAMES))}"
        )
    if node_type == "FUNCTION" and node["function_name"].lower() in _FORBIDDEN_FUNCTIONS:
        raise InvalidInput(f"{node['function_name']}() is not allowed: SQL only reads the store")
    if node_type == "BASE_TABLE":
        # DuckDB reads a file when a table's dotted name resembles a path.
        *schemas, table = path = node["qualified_name"]["path"]
        if re.search(r"[./\\]", table) or not {schema.lower() for schema in schemas} <= _ALLOWED_SCHEMAS:
            raise InvalidInput(f"{'.'.join(path)!r} is not a table of the store, and SQL cannot read files")


def _parse_statements(text: str) -> list[Node]:
    with _get_parser().cursor() as cursor:
        query = "SELECT json_serialize_sql(?::VARCHAR, skip_null := true, skip_empty := true)"
        [(serialised,)] = cursor.execute(query, [text]).fetchall()
    try:
        parsed = json.loads(serialised)
    except RecursionError:
        raise LimitExceeded("the SQL is nested too deeply") from None
    if not parsed.get("error"):
        return parsed.get("statements", [])
    if parsed["error_type"] == "parser":
        raise InvalidInput(f"cannot parse the SQL: {parsed['error_message']}")
    if parsed["error_type"] != "not implemented":
        raise LimitExceeded(f"the SQL needs more memory to parse than its limit: {parsed['error_message']}")
    hint = " (PIVOT needs its values listed: ON column IN (...))" if "pivot" in text.lower() else ""
    raise InvalidInput(_READ_ONLY_MESSAGE + hint)


@functools.cache
def _get_parser() -> duckdb.DuckDBPyConnection:
    """Return an empty database, so that no text reaches the store before validation."""
    return duckdb.connect(config={"threads": 1, "enable_external_access": False})
