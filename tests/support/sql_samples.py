"""A small store for tests of users' SQL."""

from contextlib import contextmanager

CREATE_TABLES_SQL = """
    CREATE TABLE images AS SELECT range AS id, '/plates/' || range || '.png' AS path FROM range(10);
    CREATE TABLE shapes AS
        SELECT range AS id, range % 10 AS image_id, 'moth ' || range AS name, [range, 1, 2]::FLOAT[] AS series,
            ['abcd', 'aadd'][1 + range % 2] AS sax_word, json_object('kind', ['a', 'b', 'c'][1 + range % 3]) AS metadata
        FROM range(3000);
"""


@contextmanager
def open_read_transaction(store):
    with store.cursor() as cursor:
        yield cursor.execute("BEGIN TRANSACTION READ ONLY")
