"""Static analysis that recognises queries of bounded cost, which are safe to run in the server process.

DuckDB's memory limit counts neither the values that expressions build nor the trees that its parser and planner
expand, and it cannot interrupt an expression. A bounded query joins tables only by id, so it processes no more rows
than are stored; it calls only functions of linear cost, and it copies each stored value a bounded number of times. Any
other query runs in the sandbox, so an omission from these allowlists affects only speed.
"""

import functools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from shapedex_server.store.sql.validation import Node, parse_and_validate

# DuckDB processes vectors of 2,048 rows, so this many copies of a 1 kB value take 100 MB.
_MAX_COPIES = 48
# A whole row, a series, an outline or a thumbnail counts as this many copies.
_WIDE_COLUMN_COST = 16
_WIDE_COLUMNS = ("series", "outline", "thumbnail", "view")
_MAX_NODES = 20_000
_MAX_TEXT_LENGTH = 100_000
_MAX_LITERAL_LENGTH = 500
_MAX_JOINS = 3
_MAX_TOP_N_ROWS = 2048

# The parser itself expands these forms, exponentially when they nest, so their text is not parsed in this process.
_EXPANDING_SYNTAX = re.compile(
    r"((?<![a-z_])(case(?!\s+when\s)|set|cube)|window|rollup|grouping|pivot(_wider)?|match_recognize)(?![a-z_])",
    re.IGNORECASE | re.ASCII,
)
_SYSTEM_VIEW_PREFIXES = ("duckdb_", "pg_", "pragma_", "sqlite_")

# Functions whose result has a fixed size: a number, a boolean or a timestamp.
_FIXED_SIZE_FUNCTIONS = re.compile(
    r"""[-*/%<>=^]|//|\*\*|\^@|abs|ceil|floor|round|trunc|sign|sqrt|pow(er)?|exp|ln|log(2|10)?|pi|degrees|radians
    |a?(sin|cos|tan)|atan2|is(nan|inf|finite)|random|hash|len(gth)?|strlen|(octet|array|json_array)_length
    |contains|(starts|ends)_with|prefix|suffix|instr|strpos|position|(list|array)_(contains|has|position)
    |json_(exists|valid)|now|today|year|month|day|hour|epoch|date_(part|diff|trunc)|to_(days|hours|minutes|seconds)
    |count(_star|_if)?|sum|avg|mean|(stddev|var)_(pop|samp)|stddev|variance|corr|bool_(and|or)|approx_count_distinct
    |list_(sum|avg|count)""",
    re.VERBOSE,
)
# Functions whose result, or working memory, is about as large as their arguments together.
_COPYING_FUNCTIONS = re.compile(
    r"""\+|\|\||concat|->>?|json_extract(_string)?|json_type|json_keys|lower|upper|[lr]?trim|left|right|substr(ing)?|reverse
    |parse_(filename|dirname|dirpath)|regexp_(matches|full_match|extract)|least|greatest|list_(min|max)
    |min|max|first|last|any_value|!?~~\*?""",
    re.VERBOSE,
)
_FIXED_SIZE_OPERATORS = re.compile(r"OPERATOR_(NOT|IS_NULL|IS_NOT_NULL)|COMPARE_(NOT_)?IN")
_COPYING_OPERATORS = re.compile(r"OPERATOR_COALESCE|ARRAY_(EXTRACT|SLICE)")
_FIXED_SIZE_TYPES = re.compile(
    r"bool(ean)?|u?(tiny|small|big|huge)?int(eger)?|float|real|double|decimal|date|timestamp"
)
_COPYING_TYPES = re.compile(r"varchar|text")


class _UnboundedCost(Exception):
    pass


class _Cost(NamedTuple):
    """An expression's node count after expansion, its result's size in stored values, and its intermediate copies."""

    nodes: int = 1
    width: int = 0
    copies: int = 0


@functools.lru_cache(maxsize=256)
def _is_bounded_text(text: str) -> bool:
    try:
        _check_select(parse_and_validate(text))
    except _UnboundedCost, RecursionError:
        return False
    return True


def has_bounded_cost(text: str, parameters: list | dict | None = None) -> bool:
    """Return whether `text` with `parameters` is valid and of bounded cost. An invalid text may raise instead."""
    if not is_safe_to_parse(text):
        return False
    values = parameters.values() if isinstance(parameters, dict) else parameters or []
    return _is_bounded_text(text) and all(_is_small_literal(repr(value)) for value in values)


def is_safe_to_parse(text: str) -> bool:
    """Return whether the parse tree of `text` is small enough to build in this process."""
    return len(text) <= _MAX_TEXT_LENGTH and not _EXPANDING_SYNTAX.search(text)


def _is_small_literal(literal: str) -> bool:
    # Any literal may be a regular expression, which a repetition count such as {1000} expands.
    return len(literal) <= _MAX_LITERAL_LENGTH and not re.search(r"\{\d", literal)


def _require_bound(condition: object) -> None:
    if not condition:
        raise _UnboundedCost


def _check_select(select: Node) -> None:
    _require_bound(select["type"] == "SELECT_NODE" and not select.get("cte_map") and not select.get("sample"))
    _check_source(select["from_table"], join_count=0)
    aliases = _compute_alias_costs(select)
    clauses = [value for key, value in select.items() if key != "from_table"]
    costs = [_compute_cost(expression, aliases) for expression in _iter_expressions(clauses)]
    _require_bound(sum(cost.nodes for cost in costs) <= _MAX_NODES)
    _require_bound(sum(cost.width + cost.copies for cost in costs) <= _MAX_COPIES)
    _require_bound(max(cost.width for cost in costs) < _WIDE_COLUMN_COST or not _is_blocking_query(select))


def _is_blocking_query(select: Node) -> bool:
    """Return whether the query sorts or groups over `_MAX_TOP_N_ROWS` rows, in memory shared with the writer."""
    if select.get("group_expressions") or select["aggregate_handling"] != "STANDARD_HANDLING":
        return True
    modifiers = {modifier["type"]: modifier for modifier in select.get("modifiers", [])}
    limit = modifiers.pop("LIMIT_MODIFIER", {})
    row_limit = limit.get("limit", {}).get("literal", {}).get("text", "")
    if (
        row_limit.isdecimal()
        and int(row_limit) <= _MAX_TOP_N_ROWS
        and "offset" not in limit
        and limit["limit_type"] == "ROW_COUNT"
    ):
        modifiers.pop("ORDER_MODIFIER", None)
    return bool(modifiers)


def _compute_alias_costs(select: Node) -> dict[str, _Cost]:
    """Return the cost of each name that expands to more than one narrow column, as a table name does to its row."""
    costs = dict.fromkeys([*_WIDE_COLUMNS, *_list_table_names(select["from_table"])], _Cost(width=_WIDE_COLUMN_COST))
    aliased_items = {item["alias"].lower(): item for item in select["select_list"] if item.get("alias")}
    _require_bound(len(aliased_items) == sum("alias" in item for item in select["select_list"]) <= _MAX_COPIES)
    forward_references = dict.fromkeys(aliased_items, _Cost(nodes=_MAX_NODES + 1))
    for alias, item in aliased_items.items():
        del forward_references[alias]
        costs[alias] = _Cost(
            *map(max, _compute_cost(item, costs | forward_references), costs.get(alias, _Cost()), strict=True)
        )
        _require_bound(costs[alias].nodes <= _MAX_NODES)
    return costs


def _check_source(source: Node, join_count: int) -> None:
    _require_bound(not source.get("column_name_alias") and not source.get("sample") and not source.get("at_clause"))
    if source["type"] == "SHOW_REF":
        _require_bound(not join_count and (source.get("query") or source.get("table_name") == '"tables"'))
        if source.get("query"):
            _require_bound(source["query"].get("from_table", {}).get("type") == "BASE_TABLE")
            _check_select(source["query"])
    elif source["type"] == "JOIN":
        _require_bound(join_count < _MAX_JOINS and source["right"]["type"] == "BASE_TABLE" and _is_join_by_id(source))
        _check_source(source["left"], join_count + 1)
        _check_source(source["right"], join_count + 1)
    elif source["type"] != "EMPTY":
        _require_bound(
            source["type"] == "BASE_TABLE" and not source["table_name"].lower().startswith(_SYSTEM_VIEW_PREFIXES)
        )
        # This view has more rows than are stored.
        _require_bound(source["table_name"].lower() != "sax_rotations" or not join_count)


def _list_table_names(source: Node) -> list[str]:
    if source["type"] == "JOIN":
        return _list_table_names(source["left"]) + _list_table_names(source["right"])
    return [(source.get("alias") or source.get("table_name", "")).lower()]


def _is_join_by_id(join: Node) -> bool:
    """Return whether the condition is `one.id = other.column`, which matches each row of `other` at most once."""
    condition = join.get("condition", {})
    if join["ref_type"] != "REGULAR" or condition.get("type") != "COMPARE_EQUAL":
        return False
    sides = [[name.lower() for name in condition[side].get("column_names", [])] for side in ("left", "right")]
    *earlier_tables, right_table = _list_table_names(join)
    if (
        [len(side) for side in sides] != [2, 2]
        or [table for table, _ in sides].count(right_table) != 1
        or right_table in earlier_tables
    ):
        return False
    # An earlier join may already have repeated its tables' ids.
    return any(column == "id" and (table == right_table or [table] == earlier_tables) for table, column in sides)


def _iter_expressions(subtree: Any) -> Iterator[Node]:
    """Yield the outermost expressions in `subtree`."""
    if isinstance(subtree, dict) and "class" in subtree:
        yield subtree
    elif isinstance(subtree, dict | list):
        for child in subtree.values() if isinstance(subtree, dict) else subtree:
            yield from _iter_expressions(child)


def _compute_cost(node: Node, aliases: dict[str, _Cost]) -> _Cost:
    if node["class"] in ("STAR", "COLUMN_REF", "PARAMETER", "CONSTANT"):
        return _compute_leaf_cost(node, aliases)
    child_costs = [
        _compute_cost(child, aliases) for child in _iter_expressions([node[key] for key in node if key != "type_expr"])
    ]
    nodes, width, copies = (sum(column) for column in zip(_Cost(), *child_costs, strict=True))
    _require_bound(not any(child["class"] == "STAR" for child in _iter_expressions(list(node.values()))))
    if node["type"] in ("COMPARE_BETWEEN", "COMPARE_NOT_BETWEEN", "COMPARE_IN", "COMPARE_NOT_IN"):
        # The planner rewrites these as several comparisons, each with its own copy of the first operand.
        nodes, copies = nodes + 5 * child_costs[0].nodes, copies + child_costs[0].copies
    _require_bound(nodes <= _MAX_NODES)
    _require_bound(width < _WIDE_COLUMN_COST or not (node.get("distinct") or node.get("order_bys", {}).get("orders")))
    return _Cost(nodes, width, copies + width) if _is_copying_node(node) else _Cost(nodes, 0, copies)


def _compute_leaf_cost(node: Node, aliases: dict[str, _Cost]) -> _Cost:
    if node["class"] == "STAR":
        _require_bound(not node.get("columns") and not any(_iter_expressions(list(node.values()))))
        return _Cost(width=_WIDE_COLUMN_COST)
    if node["class"] == "CONSTANT":
        _require_bound(_is_small_literal(node["literal"].get("text", "")))
        return _Cost(width=node["literal"]["kind"] == "STRING")
    *qualifiers, name = [part.lower() for part in node.get("column_names", [""])]
    _require_bound("*" not in name and len(qualifiers) <= 1)  # `metadata."**"` is a JSON path.
    # The binder inlines an alias's expression wherever its name is used.
    _require_bound(all(aliases.get(qualifier, _Cost()).nodes == 1 for qualifier in qualifiers))
    cost = aliases.get(name, _Cost())
    return cost._replace(width=max(cost.width, 1))


def _is_copying_node(node: Node) -> bool:
    if node["class"] == "FUNCTION":
        _check_call(node["qualified_name"]["path"], [argument["expression"] for argument in node.get("arguments", [])])
        return _is_copying_name(node["function_name"].lower(), _FIXED_SIZE_FUNCTIONS, _COPYING_FUNCTIONS)
    if node["class"] == "CAST":
        return _is_copying_name(node["type_expr"].get("type_name", "").lower(), _FIXED_SIZE_TYPES, _COPYING_TYPES)
    if node["class"] == "OPERATOR":
        if node["type"] == "ARRAY_EXTRACT":
            _check_json_path(node["children"][-1])
        return _is_copying_name(node["type"], _FIXED_SIZE_OPERATORS, _COPYING_OPERATORS)
    _require_bound(node["class"] in ("COMPARISON", "CONJUNCTION", "BETWEEN", "CASE"))
    return node["class"] == "CASE"


def _is_copying_name(name: str, fixed_size: re.Pattern, copying: re.Pattern) -> bool:
    """Return whether `name` matches `copying`. It must match one of the two allowlists."""
    _require_bound(fixed_size.fullmatch(name) or copying.fullmatch(name))
    return bool(copying.fullmatch(name))


def _check_call(path: list[str], arguments: list[Node]) -> None:
    _require_bound(len(path) == 1)  # `x.f()` hides an argument in the name.
    name = path[0].lower()
    if "~~" in name or name.startswith("regexp"):
        _require_bound(all(pattern["class"] in ("CONSTANT", "PARAMETER") for pattern in arguments[1:]))
    if name.startswith(("json", "->")) and len(arguments) > 1:
        _check_json_path(arguments[-1])
    if name in ("min", "max"):
        _require_bound(len(arguments) == 1)  # `max(x, n)` builds a list.


def _check_json_path(path: Node) -> None:
    """Require a constant JSON path without wildcards, which can return each part of a document many times."""
    _require_bound(path["class"] == "CONSTANT" and not re.search(r"\*|\.\.", path["literal"].get("text", "")))
