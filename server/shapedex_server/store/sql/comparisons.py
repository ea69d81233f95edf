"""Analysis of how a `where` condition uses its columns, to prevent implicit casts that would select wrong rows."""

import functools
import re
from collections.abc import Iterator
from itertools import pairwise, permutations
from typing import NamedTuple

import duckdb

from shapedex_proto.common.columns import ISO_DATE
from shapedex_proto.common.errors import Error
from shapedex_server.store.sql.cost_check import is_safe_to_parse
from shapedex_server.store.sql.validation import Node, iter_nodes, parse_and_validate

INTEGER_TYPES = ("BIGINT", "HUGEINT", "BIGNUM")
"""In order of width."""

_MAX_EXACT_INTEGER = 2**53  # in float64
_IDENTIFIER = re.compile(r'"((?:[^"]|"")+)"|([\w$\x80-\U0010ffff]+)')
_DATE_OR_LIST_FUNCTIONS = re.compile(
    r"""(date|day|epoch|iso|list|array|time_)\w*|year|quarter|month(name)?|week\w*|hour|minute|second|age|strftime
    |least|greatest|contains|len(gth)?|unnest|[-+]|&&|@>|<@""",
    re.VERBOSE,
)
_ORDERING_OPERATORS = re.compile("LESSTHAN|GREATERTHAN|BETWEEN")


class Comparison(NamedTuple):
    """A comparison of `column` with a constant or with another column."""

    column: str
    operator: str
    """"equality", "ordering", or, with `column` as the container, "contains" or "in"."""
    kind: str
    """The other operand: "STRING", "INTEGER", "NUMERIC", "BOOLEAN" or "COLUMN"."""
    text: str


class ConditionUsage(NamedTuple):
    """The identifiers of a condition as they are spelled, those that it treats as strings, and its comparisons."""

    identifiers: set[str]
    string_operands: set[str]
    comparisons: list[Comparison]


class UnsafeCast(NamedTuple):
    """Why a comparison is refused, if a stored JSON `document`, with the text `value`, satisfies `predicate`."""

    reason: str
    predicate: str = "true"


@functools.lru_cache(maxsize=64)
def analyze_condition(condition: str) -> ConditionUsage:
    """Return how `condition` uses its columns. If it cannot be parsed in this process, only identifiers are found."""
    encoded, usage, syntax = condition.encode(), ConditionUsage(set(), set(), []), []
    for (start, token_type), (end, _) in pairwise([*duckdb.tokenize(condition), (len(encoded), None)]):
        token = encoded[start:end].decode(errors="replace")
        if token_type != duckdb.token_type.string_const:
            if match := _IDENTIFIER.match(token):
                usage.identifiers.add(match[2] or match[1].replace('""', '"'))
            syntax.append(token)
    try:
        nodes = (
            list(iter_nodes(parse_and_validate(f"SELECT 1 WHERE {condition}")))
            if is_safe_to_parse(" ".join(syntax))
            else []
        )
    except Error:  # Executing the condition reports the error.
        nodes = []
    for node in nodes:
        usage.comparisons.extend(_find_comparisons(node))
        usage.string_operands.update(filter(None, map(_get_column_name, _find_string_operands(node))))
    usage.string_operands.update(
        column
        for column, operator, kind, text in usage.comparisons
        if kind == "STRING" and operator in ("equality", "ordering") and not ISO_DATE.fullmatch(text)
    )
    return usage


def find_unsafe_cast(comparison: Comparison, sql_type: str, other_type: str | None) -> UnsafeCast | None:
    """Return the unsafe cast, if any, of `comparison` on a `sql_type` column and any `other_type` column."""
    column, operator, kind, text = comparison
    date = ISO_DATE.fullmatch(text) if kind == "STRING" else None
    sql_type = sql_type.removesuffix("[]") if operator in ("contains", "in") and sql_type != "VARCHAR[]" else sql_type
    if sql_type == "VARCHAR":
        return _find_unsafe_string_cast(comparison, date, other_type)
    if sql_type in INTEGER_TYPES and kind == "STRING" and not re.fullmatch(r"\s*[-+]?\d+\s*", text):
        return UnsafeCast(f"{column} contains integers, and {text!r} would be rounded: remove the quotes")
    if sql_type in INTEGER_TYPES and kind == "NUMERIC" and operator != "ordering" and _is_large_number(text):
        return UnsafeCast(f"{column} contains integers, and {text} is not exact: write all its digits")
    if sql_type == "DOUBLE" and kind in ("INTEGER", "STRING") and _is_large_number(text):
        reason = f"{column} contains both floats and integers that are too large for them: store it as one type"
        return UnsafeCast(reason, r"regexp_full_match(value, '-?\d{16,}')")
    if date and sql_type == "TIMESTAMPTZ" and not date[2]:
        return UnsafeCast(f"{column} contains times with UTC offsets: add one, as in '{text[:10]} 00:00:00+00'")
    if date and sql_type == "TIMESTAMP" and date[2]:
        return UnsafeCast(f"{column} contains times without UTC offsets: remove {date[2]!r} from {text!r}")
    return None


def _find_unsafe_string_cast(
    comparison: Comparison, date: re.Match | None, other_type: str | None
) -> UnsafeCast | None:
    column, operator, kind, text = comparison
    cast_hint = f"{column} contains text, not only numbers: quote the value, or compare TRY_CAST({column} AS DOUBLE)"
    if operator == "in":
        return UnsafeCast(
            f"{column} does not contain only lists of one type, so IN would match substrings: use = or LIKE"
        )
    if operator == "contains":
        return UnsafeCast(
            f"{column} contains both lists and other values: store it as one type", "json_type(document) = 'ARRAY'"
        )
    if kind == "INTEGER" and operator == "equality":  # '7' may equal 7, but '007' and '7.2' must not.
        return UnsafeCast(cast_hint, r"NOT regexp_full_match(value, '0|-?[1-9]\d*')")
    if kind == "BOOLEAN":
        return UnsafeCast(
            f"{column} contains text, not only booleans: quote the value", "value NOT IN ('true', 'false')"
        )
    if kind == "NUMERIC" or other_type in (*INTEGER_TYPES, "DOUBLE", "BOOLEAN"):
        return UnsafeCast(cast_hint)
    date_hint = f"{column} is text here, not dates of one kind: compare TRY_CAST({column} AS TIMESTAMP)"
    if date and date[1] and (operator == "ordering" or " " in text):
        return UnsafeCast(date_hint, r"regexp_matches(value, '^\d{4}-\d\d-\d\dT')")
    if date and operator == "ordering":
        return UnsafeCast(date_hint, r"NOT regexp_matches(value, '^\d{4}(-\d\d|$)')")
    return None


def _is_large_number(text: str) -> bool:
    try:
        return abs(float(text)) >= _MAX_EXACT_INTEGER
    except ValueError:
        return False


def _get_column_name(node: Node) -> str | None:
    return node["column_names"][-1] if node["class"] == "COLUMN_REF" else None


def _get_arguments(function: Node) -> list[Node]:
    return [argument["expression"] for argument in function.get("arguments", [])]


def _find_string_operands(node: Node) -> list[Node]:
    """Return the operands of `node` that a date or a list cannot be."""
    if node.get("class") == "FUNCTION" and not _DATE_OR_LIST_FUNCTIONS.fullmatch(node["function_name"].lower()):
        return _get_arguments(node)
    if node.get("class") == "CAST" and node["type_expr"].get("type_name", "").lower() in ("varchar", "text", "json"):
        return [node["child"]]
    return []


def _find_comparisons(node: Node) -> Iterator[Comparison]:
    operator = "ordering" if _ORDERING_OPERATORS.search(str(node.get("type"))) else "equality"
    match node:
        case {"class": "COMPARISON", "left": left, "right": right}:
            pairs = list(permutations([left, right]))
        case {"class": "BETWEEN", "input": operand, "lower": lower, "upper": upper}:
            pairs = [(operand, lower), (operand, upper)]
        case {"type": "COMPARE_IN" | "COMPARE_NOT_IN", "children": [operand, *values]}:
            pairs = [pair for value in values for pair in permutations([operand, value])]
        case {"class": "FUNCTION", "function_name": "contains", "arguments": [_, _]}:
            container, element = _get_arguments(node)  # The parser rewrites `element IN container` to this call.
            operator = "in" if element.get("query_location", 0) < container.get("query_location", 0) else "contains"
            pairs = [(container, element)]
            if container.get("function_name") == "list_value":
                operator, pairs = "equality", [(element, value) for value in _get_arguments(container)]
        case _:
            return
    for operand, other in pairs:
        if column := _get_column_name(operand):
            if other["class"] == "CONSTANT":
                yield Comparison(column, operator, other["literal"]["kind"], other["literal"].get("text", ""))
            elif other_column := _get_column_name(other):
                yield Comparison(column, operator, "COLUMN", other_column)
