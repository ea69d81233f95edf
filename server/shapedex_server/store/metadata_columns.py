"""The typed SQL column of each metadata key.

`collections.metadata_types` only widens as values are written. The keys that a condition names get the type of the
values that are stored now, which may be narrower, or a date or a list, which JSON does not distinguish from text.
"""

import unicodedata
from collections import defaultdict
from collections.abc import Container, Iterable
from typing import NamedTuple

from shapedex_proto.common.columns import ISO_DATE
from shapedex_proto.common.errors import InvalidInput
from shapedex_server.store.database import Cursor
from shapedex_server.store.sql.comparisons import INTEGER_TYPES, ConditionUsage, analyze_condition, find_unsafe_cast

_VALUE_TYPE = rf"""CASE json_type(document)
    WHEN 'VARCHAR' THEN CASE
        WHEN NOT regexp_full_match(value, '{ISO_DATE.pattern}') OR TRY_CAST(value AS TIMESTAMP) IS NULL THEN 'VARCHAR'
        WHEN regexp_extract(value, '{ISO_DATE.pattern}', 2) = '' THEN 'TIMESTAMP' ELSE 'TIMESTAMPTZ' END
    WHEN 'ARRAY' THEN CASE json_structure(document) ->> 0
        WHEN 'NULL' THEN NULL WHEN 'VARCHAR' THEN 'VARCHAR[]' WHEN 'BOOLEAN' THEN 'BOOLEAN[]'
        WHEN 'DOUBLE' THEN 'DOUBLE[]' WHEN 'UBIGINT' THEN 'HUGEINT[]' WHEN 'BIGINT' THEN 'HUGEINT[]'
        WHEN 'HUGEINT' THEN 'HUGEINT[]' ELSE 'VARCHAR' END
    WHEN 'OBJECT' THEN 'VARCHAR'
    WHEN 'BOOLEAN' THEN 'BOOLEAN'
    ELSE CASE
        WHEN NOT regexp_full_match(value, '-?\d+') THEN 'DOUBLE'
        WHEN length(value) < 19 THEN 'BIGINT' WHEN length(value) < 39 THEN 'HUGEINT' ELSE 'BIGNUM' END
    END"""
"""The SQL type of a JSON `document` whose text is `value`. An empty list has none."""
_NARROWER_TYPES = {"TIMESTAMP": ("DATE", ":"), "HUGEINT[]": ("BIGINT[]", r"\d{19}")}
"""A narrower type, and the pattern of a value that does not fit it."""


class _KeyColumn(NamedTuple):
    """The metadata `keys` that share a column, and its type."""

    keys: list[str]
    sql_type: str

    def build_extraction(self, operator: str = "->>") -> str:
        return f"coalesce({', '.join(_extract_key(key, operator) for key in self.keys)})"

    def select_values(self, source: str) -> str:
        """Return a SELECT of each JSON `document` of this column in `source`, and its text `value`."""
        document, value = self.build_extraction("->"), self.build_extraction()
        return f"SELECT {document} AS document, {value} AS value FROM {source} AND value IS NOT NULL"


def build_key_columns(
    cursor: Cursor, source: str, types: dict[str, str], reserved_names: Container[str], condition: str
) -> dict[str, str]:
    """Return the SQL expression of each metadata column, by name. Raise if `condition` would cast one unsafely.

    Args:
        cursor: A cursor on the store.
        source: A FROM and WHERE clause whose table `base` has the column `metadata`.
        types: The recorded type of each key.
        reserved_names: The names that a key cannot have. Such a key becomes `metadata_KEY`.
        condition: The user's condition on these columns, or an empty string.
    """
    keys_by_name = defaultdict(list)
    for key in types:
        if key and "\0" not in key:
            keys_by_name[f"metadata_{name}" if (name := fold_name(key)) in reserved_names else name].append(key)
    columns = {name: _KeyColumn(keys, widen_types(types[key] for key in keys)) for name, keys in keys_by_name.items()}
    usage, spellings = analyze_condition(condition), defaultdict(set)
    for identifier in usage.identifiers:
        if fold_name(identifier) in columns:
            spellings[fold_name(identifier)].add(identifier)
    string_operands = set(map(fold_name, usage.string_operands))
    for name, identifiers in spellings.items():
        keys = _select_keys(cursor, source, columns[name].keys, identifiers)
        sql_type = _infer_type(cursor, source, _KeyColumn(keys, widen_types(types[key] for key in keys)))
        is_text = name in string_operands and sql_type.endswith(("TIMESTAMP", "TIMESTAMPTZ", "[]"))
        columns[name] = _KeyColumn(keys, "VARCHAR" if is_text else sql_type)
    _check_comparisons(cursor, source, columns, usage)
    # DuckDB compares identifiers without Unicode normalization, so each spelling needs a column.
    aliases = {identifier.encode().lower().decode(): name for name in spellings for identifier in spellings[name]}
    return {
        alias: _build_expression(columns[name], condition)
        for alias, name in ({name: name for name in columns} | aliases).items()
    }


def infer_key_types(cursor: Cursor, source: str, types: dict[str, str]) -> dict[str, str]:
    """Return the narrowest SQL type of the values that each key of the recorded `types` now has in `source`."""
    inferred = {}
    for column in (_KeyColumn([key], sql_type) for key, sql_type in types.items() if key and "\0" not in key):
        sql_type = _infer_type(cursor, source, column)
        if narrowing := _NARROWER_TYPES.get(sql_type):
            query = f"SELECT 1 FROM ({column.select_values(source)}) WHERE regexp_matches(value, ?) LIMIT 1"
            sql_type = sql_type if cursor.execute(query, [narrowing[1]]).fetchall() else narrowing[0]
        inferred[column.keys[0]] = sql_type
    return inferred


def normalize_text(expression: str, condition: str) -> str:
    """Return the string `expression` such that it equals a literal of `condition` in any Unicode normalization form."""
    if condition.isascii():
        return expression
    # LIKE ignores collations, so values are also converted to the form of the pattern where that is possible.
    is_composed = unicodedata.is_normalized("NFC", condition)
    return f"{'nfc_normalize' if is_composed else ''}({expression}) COLLATE NFC"


def widen_types(sql_types: Iterable[str]) -> str:
    """Return the narrowest SQL type for values of all `sql_types`. VARCHAR can represent any value."""
    distinct = set(sql_types)
    if len(distinct) == 1:
        return distinct.pop()
    if distinct == {"HUGEINT[]", "DOUBLE[]"}:
        return "DOUBLE[]"
    numeric_types = (*INTEGER_TYPES, "DOUBLE")
    return max(distinct, key=numeric_types.index) if distinct <= set(numeric_types) else "VARCHAR"


def fold_name(name: str) -> str:
    """Return `name` in NFC with ASCII letters in lower case. DuckDB does not fold the case of other letters."""
    return unicodedata.normalize("NFC", name).encode().lower().decode()


def _extract_key(key: str, operator: str = "->>") -> str:
    pointer = ("/" + key.replace("~", "~0").replace("/", "~1")).replace("'", "''")
    return f"(base.metadata {operator} '{pointer}')"


def _build_expression(column: _KeyColumn, condition: str) -> str:
    if column.sql_type == "VARCHAR":
        return normalize_text(column.build_extraction(), condition)
    expression = (
        f"TRY_CAST({column.build_extraction('->' if column.sql_type.endswith('[]') else '->>')} AS {column.sql_type})"
    )
    if column.sql_type == "VARCHAR[]" and not condition.isascii() and unicodedata.is_normalized("NFC", condition):
        return f"list_transform({expression}, lambda item: nfc_normalize(item))"
    return expression


def _select_keys(cursor: Cursor, source: str, keys: list[str], identifiers: set[str]) -> list[str]:
    """Return those of `keys`, which differ only in case, that the spellings `identifiers` refer to.

    They are spellings of one key unless a row has two of them with different values, as in `L` and `l`.
    """
    values = f"[{', '.join(map(_extract_key, keys))}]"
    if len(keys) == 1 or not cursor.execute(f"SELECT 1 FROM {source} AND list_unique({values}) > 1 LIMIT 1").fetchall():
        return keys
    if len(identifiers) == 1 and (selected := [key for key in keys if identifiers & {key, f"metadata_{key}"}]):
        return selected
    raise InvalidInput(
        f"where: the metadata keys {', '.join(map(repr, keys))} differ only in case: spell one of them exactly, "
        f"and read any other as (metadata->>'{keys[-1]}')"
    )


def _infer_type(cursor: Cursor, source: str, column: _KeyColumn) -> str:
    """Return the type of the values that `column` has now. For text or floats, its first value determines it."""
    if column.sql_type in ("BOOLEAN", "BIGINT"):
        return column.sql_type
    values = column.select_values(source)
    if cursor.execute(f"SELECT {_VALUE_TYPE} FROM ({values} LIMIT 1)").fetchall() == [(column.sql_type,)]:
        return column.sql_type
    rows = cursor.execute(f"SELECT DISTINCT {_VALUE_TYPE} FROM ({values})").fetchall()
    sql_types = [sql_type for (sql_type,) in rows if sql_type]
    return widen_types(sql_types) if sql_types else "VARCHAR[]" if rows else column.sql_type


def _check_comparisons(cursor: Cursor, source: str, columns: dict[str, _KeyColumn], usage: ConditionUsage) -> None:
    casts = {}
    for comparison in usage.comparisons:
        if column := columns.get(fold_name(comparison.column)):
            other = columns.get(fold_name(comparison.text)) if comparison.kind == "COLUMN" else None
            if cast := find_unsafe_cast(comparison, column.sql_type, other and other.sql_type):
                casts[column.select_values(source), cast.predicate] = cast.reason
    for (values, predicate), reason in casts.items():
        for (example,) in cursor.execute(f"SELECT value FROM ({values}) WHERE {predicate} LIMIT 1").fetchall():
            raise InvalidInput(f"where: {reason} (one stored value is {example[:40]!r})")
