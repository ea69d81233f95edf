"""Users' SELECT statements: results, rejected statements, and limits."""

import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, timedelta
from decimal import Decimal

import duckdb
import polars
import psutil
import pytest

from shapedex.results.sql import SqlResult
from shapedex_proto.common.errors import Cancelled, InvalidInput, LimitExceeded, Timeout
from shapedex_server.store.sql.cost_check import has_bounded_cost
from shapedex_server.store.sql.user_queries import run_select, select_ids
from support.sql_samples import open_read_transaction


def run_query(store, text, parameters=None, **limits):
    limits = {"max_rows": 100_000, "timeout": 60, "is_cancelled": lambda: False, **limits}
    with open_read_transaction(store) as cursor:
        return SqlResult(run_select(cursor, text, parameters, **limits))


def fingerprint_store(store, store_directory):
    rows = store.execute("FROM shapes ORDER BY id").fetchall()
    return hashlib.sha256(repr(rows).encode()).hexdigest(), sorted(p for p in store_directory.rglob("*") if p.is_file())


BOUNDED_QUERIES = [
    "SELECT sax_word, count(*) FROM shapes GROUP BY 1 ORDER BY 1",
    "SELECT id, series[1], upper(name) || '!' FROM shapes WHERE name ILIKE '%MOTH 12%' AND id BETWEEN 5 AND 200",
    "SELECT s.id, i.path FROM shapes s JOIN images i ON i.id = s.image_id ORDER BY s.id LIMIT 4;",
    "SELECT metadata->>'kind' AS kind, avg(id) AS mean FROM shapes GROUP BY kind HAVING mean > 3 ORDER BY kind",
    "SELECT CASE WHEN id IN (1, 2) THEN 'low' END FROM shapes WHERE regexp_matches(name, '^m.* \\d$') -- comment",
    "SELECT * FROM sax_rotations WHERE shape_id = 2 ORDER BY shift LIMIT 9",
    "SELECT table_name FROM information_schema.tables ORDER BY 1",
    "DESCRIBE shapes",
    "SHOW TABLES",
    "SELECT * FROM images WHERE false",
]
SANDBOXED_QUERIES = [
    "WITH n AS (SELECT image_id, count(*) AS n FROM shapes GROUP BY 1) SELECT path, n FROM n, images WHERE id = 3",
    "SELECT id, rank() OVER (PARTITION BY sax_word ORDER BY id DESC) FROM shapes ORDER BY id LIMIT 5",
    "SELECT string_agg(lpad(replace(name, 'moth ', ''), 3, '0'), ',' ORDER BY id), median(id) FROM shapes WHERE id < 9",
    "SELECT printf('%.1f', list_sum(list_transform(series, lambda x: x * x))) FROM shapes WHERE id < 3",
    "SELECT CASE id % 2 WHEN 0 THEN 'even' ELSE sax_rotate(sax_word, 1) END FROM shapes WHERE id < 4",
    "SELECT * FROM images NATURAL JOIN (SELECT 3 AS id)",
    "SELECT count(DISTINCT c) FROM shapes AS s(a, b, c)",
    "WITH RECURSIVE up(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up WHERE n < 4) FROM up",
    "SELECT word, count(*) FROM sax_rotations WHERE shape_id IN (SELECT id FROM images) GROUP BY ALL ORDER BY ALL",
]


@pytest.mark.parametrize("text", BOUNDED_QUERIES + SANDBOXED_QUERIES)
def test_results_equal_duckdb_results(store, text):
    assert has_bounded_cost(text) == (text in BOUNDED_QUERIES)
    result, expected = run_query(store, text), store.sql(text)
    assert (result.columns, list(result)) == (expected.columns, expected.fetchall())


def test_summarize_lists_each_column(store):
    assert [row[0] for row in run_query(store, "SUMMARIZE images")] == ["id", "path"]


@pytest.mark.parametrize("template", ["SELECT {}", "SELECT (SELECT {})"], ids=["live", "sandboxed"])
def test_parameters_are_not_interpreted_as_sql(store, template):
    injection = "'; DELETE FROM shapes; --"
    assert run_query(store, template.format("?"), [injection]) == [(injection,)]
    assert run_query(store, template.format("$ids"), {"ids": [1, 2]}) == [([1, 2],)]
    with pytest.raises(InvalidInput, match=r"(?i)parameter"):
        run_query(store, template.format("?"))


def test_values_convert_to_builtin_types(store):
    expected = {
        "sum(id)": 3,
        "1.50": Decimal("1.50"),
        "any_value(metadata)": {"kind": "a"},
        "[any_value(metadata), NULL]": [{"kind": "a"}, None],
        "any_value(series)": [3.0, 1.0, 2.0],
        "{'n': [sum(id)], 'gap': INTERVAL 1 HOUR}": {"n": [3], "gap": timedelta(hours=1)},
        "histogram(name)": {"moth 3": 1},
        "TIMESTAMP '2020-01-02 03:04:05'": datetime(2020, 1, 2, 3, 4, 5),
        "DATE '2020-01-02'": date(2020, 1, 2),
        "-INTERVAL '2 days 01:02:03.5'": -timedelta(days=2, seconds=3723.5),
        "NULL": None,
    }
    [row] = run_query(store, f"SELECT {', '.join(expected)} FROM shapes WHERE id = 3")
    assert repr(row) == repr(tuple(expected.values()))


def test_result_exports_to_polars_and_duckdb(store):
    result = run_query(store, "SELECT id, metadata FROM shapes")
    assert polars.DataFrame(result)["id"].to_list() == list(range(3000))
    assert duckdb.connect().sql("SELECT count(*) FROM result WHERE (metadata->>'kind') = 'a'").fetchall() == [(1000,)]


REJECTED_STATEMENTS = {
    "DELETE FROM shapes": "read-only",
    "COMMIT; DELETE FROM shapes": "read-only",
    "WITH deleted AS (DELETE FROM shapes RETURNING id) SELECT 1": "read-only",
    "WITH w AS (COPY shapes TO '{work}/out.csv') SELECT 1": "read-only",
    "WITH w AS (COPY shapes TO '{work}/out.csv') SELECT CASE 1 WHEN 1 THEN 1 END": "read-only",
    "CREATE TEMP TABLE t AS SELECT 1": "read-only",
    "ATTACH '{work}/other.duckdb'": "read-only",
    "EXPLAIN ANALYZE DELETE FROM shapes": "read-only",
    "SET memory_limit = '100GB'": "read-only",
    "INSTALL httpfs": "read-only",
    "SELECT 1; SELECT 2": "one SQL statement",
    " -- nothing": "one SQL statement",
    "SELECT 1\0; DELETE FROM shapes": "NUL",
    "SELECT * FROM checkpoint()": "not allowed",
    "SELECT * FROM query('SELECT 1')": "not allowed",
    "SELECT * FROM read_blob('{store_directory}/store.duckdb')": "not allowed",
    "SELECT (SELECT word FROM READ_CSV('{store_directory}/secret.csv'))": "not allowed",
    "DESCRIBE SELECT * FROM glob('{store_directory}/*')": "not allowed",
    "SELECT * FROM '{store_directory}/secret.csv'": "cannot read files",
    "SELECT * FROM secret.csv": "cannot read files",
    "SELECT * FROM histogram('{store_directory}/secret.csv', word)": "(?i)permission|does not exist",
    "SELECT sleep_ms(100000)": "not allowed",
    "SELECT ('ids').nextval()": "not allowed",
    "SELECT * FROM REJECTED_STATEMENTS": "does not exist",
    "SELEC 1": "cannot parse",
    "SELECT nam FROM shapes": '"nam" not found',
    "SELECT name::INTEGER FROM shapes": "Conversion Error",
}


@pytest.mark.parametrize("text", REJECTED_STATEMENTS)
def test_statements_other_than_store_reads_are_rejected(store, store_directory, text):
    fingerprint, escaped_directory = fingerprint_store(store, store_directory), str(store_directory).replace("'", "''")
    with pytest.raises(InvalidInput, match=REJECTED_STATEMENTS[text]):
        run_query(store, text.format(store_directory=escaped_directory, work=f"{escaped_directory}/store.duckdb.work"))
    assert fingerprint_store(store, store_directory) == fingerprint


def test_restricted_connection_accesses_only_the_work_directory(store, store_directory):
    escaped_directory = str(store_directory).replace("'", "''")
    (store_directory / "store.duckdb.work").mkdir(exist_ok=True)
    store.execute(f"ATTACH '{escaped_directory}/store.duckdb.work/backup.duckdb' AS backup; DETACH backup")
    with pytest.raises(duckdb.PermissionException):
        store.execute(f"ATTACH '{escaped_directory}/elsewhere.duckdb'")
    with pytest.raises(duckdb.Error, match="locked"):
        store.execute("SET enable_external_access = true")


@pytest.mark.parametrize("text", ["SELECT id FROM shapes", "FROM range(3000)"], ids=["live", "sandboxed"])
def test_oversized_result_is_rejected_not_truncated(store, text):
    assert len(run_query(store, text, max_rows=3000)) == 3000
    with pytest.raises(LimitExceeded, match="more than 2,999 rows"):
        run_query(store, text, max_rows=2999)
    with pytest.raises(LimitExceeded, match="MiB"):
        run_query(store, text, max_bytes=10_000)


ENDLESS_QUERIES = [
    "SELECT sum(a.id * b.id % (c.id + d.id + 1)) FROM shapes a, shapes b, shapes c, shapes d",
    "WITH RECURSIVE t(n) AS (SELECT 1 UNION ALL SELECT n FROM t) SELECT count(*) FROM t",
    "SELECT levenshtein(repeat('a', 1000000), repeat('b', 1000000))",
]


@pytest.mark.parametrize("text", ENDLESS_QUERIES, ids=["join", "recursion", "one expression"])
def test_endless_queries_time_out_without_leaking_files_or_processes(store, store_directory, text):
    fingerprint, children = fingerprint_store(store, store_directory), psutil.Process().children()
    with pytest.raises(Timeout, match=r"0\.6 s"):
        run_query(store, text, timeout=0.6)
    assert fingerprint_store(store, store_directory) == fingerprint
    assert set(psutil.Process().children()) <= set(children)  # an earlier test's idle child may end meanwhile


def test_a_running_query_can_be_cancelled(store):
    cancel_event = threading.Event()
    threading.Timer(0.3, cancel_event.set).start()
    with pytest.raises(Cancelled):
        run_query(store, ENDLESS_QUERIES[0], is_cancelled=cancel_event.is_set)


def test_a_query_on_the_live_store_is_interrupted(store):
    with pytest.raises(Timeout):
        select_ids(
            store.cursor(), f"SELECT range AS id FROM range({10**15})", "hash(id) = 1", timeout=0.1, is_cancelled=bool
        )


def test_queries_run_concurrently(store):
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(
            lambda max_id: run_query(store, "SELECT (SELECT count(*) FROM shapes WHERE id < ?)", [max_id])[0], range(4)
        )
    assert list(results) == [(0,), (1,), (2,), (3,)]
