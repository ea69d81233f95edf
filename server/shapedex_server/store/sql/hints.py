"""Column names and types, and the hints that list them in DuckDB's error messages."""

import duckdb

_QUOTING_HINT = "Text goes in single quotes, as in name = 'a.jpg'. The columns are"
_SCHEMA_HINT = (
    "The tables are collections, images, shapes and signatures; filter a collection by collection_id, "
    "and read metadata as (metadata->>'key')"
)


def quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def get_column_types(cursor: duckdb.DuckDBPyConnection, select: str) -> dict[str, str]:
    """Return the SQL type of each column of the statement `select`, by column name."""
    relation = cursor.sql(select)
    return dict(zip(relation.columns, map(str, relation.types), strict=True))


def explain_select_error(message: str) -> str:
    """Return DuckDB's `message`, with a summary of the schema if it reports an unknown table or column."""
    is_unknown_name = message.startswith(("Binder Error: Referenced", "Catalog Error: Table"))
    return f"{message}\n{_SCHEMA_HINT}" if is_unknown_name else message


def explain_condition_error(cursor: duckdb.DuckDBPyConnection, select: str, condition: str, message: str) -> str:
    """Rewrite DuckDB's `message` about `condition` on the rows of `select`, listing the columns as SQL identifiers."""
    cause = message.split("\n\nLINE ")[0]  # The quoted line would expose the query that wraps the condition.
    is_type_mismatch = "Cannot compare values of type VARCHAR" in cause or "Could not convert string" in cause
    if not (is_type_mismatch or any(text in cause for text in ("Referenced column", "have a column", "cannot parse"))):
        return cause
    keywords = cursor.sql("SELECT keyword_name FROM duckdb_keywords() WHERE keyword_category = 'reserved'").fetchall()
    columns = {
        name if name.isidentifier() and (name,) not in keywords else quote_identifier(name): sql_type
        for name, sql_type in get_column_types(cursor, select).items()
    }
    text_columns = [name for name in columns if columns[name] == "VARCHAR" and name.lower() in condition.lower()]
    if is_type_mismatch and text_columns:
        name = max(text_columns, key=len)
        return f"{name} contains text, not only numbers: correct its values, or compare TRY_CAST({name} AS DOUBLE)"
    return f"{cause.splitlines()[0].rstrip('.!')}. {_QUOTING_HINT} {', '.join(columns)}"
