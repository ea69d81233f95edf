"""A `where` condition can only filter rows."""

import pytest

from shapedex_proto.common.errors import InvalidInput
from shapedex_server.store.sql.user_queries import select_ids
from support.sql_samples import open_read_transaction

RELATION = "SELECT shapes.id, name, path AS image, metadata FROM shapes JOIN images ON images.id = image_id"


def filter_ids(store, condition):
    with open_read_transaction(store) as cursor:
        return select_ids(cursor, RELATION, condition, timeout=60, is_cancelled=lambda: False).tolist()


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("id < 7 AND (metadata->>'kind') = 'b'", [1, 4]),
        ("metadata->'kind'->>'$' = 'b' AND id < 3", [1]),
        ("image LIKE '%/3.png' AND shapes.id < 20 -- comment", [3, 13]),
        ("name = 'a) OR (true'", []),
        ("id IN (SELECT max(id) FROM images) OR lpad(name, 7, '.') = '.moth 2'", [2, 9]),
        ("NULL", []),
    ],
)
def test_condition_selects_ids(store, condition, expected):
    assert filter_ids(store, condition) == expected


@pytest.mark.parametrize(
    "condition",
    [
        "false) UNION SELECT (99999",
        "true) OR (true",
        "true; DELETE FROM shapes",
        "true UNION SELECT 99999",
        "true LIMIT 1",
        "true) /*",
        "CASE id WHEN 1 THEN true END) OR (true",
        "EXISTS (FROM read_text('secret.csv'))",
        "id = ?",
        "",
    ],
)
def test_condition_cannot_escape_its_clause(store, condition):
    with pytest.raises(InvalidInput, match=r"^where: "):
        filter_ids(store, condition)


def test_unknown_column_error_lists_the_columns(store):
    with pytest.raises(InvalidInput, match=r'"kind" not found.*columns are id, name, image, metadata$'):
        filter_ids(store, "kind = 'a'")


@pytest.mark.parametrize(
    ("condition", "hint"),
    [
        ("order = 'a'", 'single quotes.*id, "order", "length \\(mm\\)"'),
        ("length (mm) > 3", '"length \\(mm\\)"'),
        ('"order" > 3', '"order" contains text'),
    ],
)
def test_condition_error_includes_a_quoting_hint(store, condition, hint):
    relation = """SELECT id, name AS "order", 1 AS "length (mm)" FROM shapes"""
    with open_read_transaction(store) as cursor, pytest.raises(InvalidInput, match=hint):
        select_ids(cursor, relation, condition, timeout=60, is_cancelled=bool)
