"""Memory-intensive SQL never runs in the server process."""

import subprocess
import sys

import pytest

from shapedex_server.store.sql.cost_check import has_bounded_cost
from support.sql_samples import CREATE_TABLES_SQL


def nest_expression(template, depth, expression="name"):
    for _ in range(depth):
        expression = template.replace("@", expression)
    return expression


MEMORY_EXHAUSTING_QUERIES = {
    "repeat": "SELECT repeat('x', 3000000000)",
    "range": "SELECT range(3000000000)",
    "lpad": "SELECT lpad(name, 10000000, 'x') FROM shapes",
    "format": "SELECT printf('%2000000000d', id) FROM shapes",
    "replace": "SELECT " + nest_expression("replace(@, 'o', 'oooooooooooooooo')", 12) + " FROM shapes",
    "subqueries": "FROM " + nest_expression("(SELECT name || name || name || name AS name FROM @)", 16, "shapes"),
    "lambda": "SELECT list_reduce(range(40)::VARCHAR[], lambda a, b: a || a)",
    "list": "SELECT list(a.series) FROM shapes a, shapes b, shapes c",
    "recursion": "WITH RECURSIVE t(s) AS (SELECT 'x' UNION ALL SELECT s || s FROM t) SELECT max(strlen(s)) FROM t",
    "parser": "SELECT " + nest_expression("CASE @ WHEN 1 THEN 1 WHEN 2 THEN 2 WHEN 3 THEN 3 END", 20, "1"),
}
UNBOUNDED_QUERIES = [
    "SELECT id AS a0, " + ", ".join(f"a{n} * a{n} AS a{n + 1}" for n in range(40)) + " FROM shapes",
    "SELECT " + ", ".join(f"a{n + 1} * a{n + 1} AS a{n}" for n in range(40)) + ", id AS a40 FROM shapes",
    "SELECT * FROM shapes ORDER BY name",
    "SELECT count(DISTINCT series) FROM shapes",
    "SELECT " + nest_expression("(WITH u AS (UPDATE t SET (a, b, c) = @) SELECT 1)", 30),
    "SELECT regexp_matches(name, '(a?){1000}b') FROM shapes",
    "SELECT s, s, s, s.outline FROM shapes s",
    "SELECT " + nest_expression("nullif(@, 1)", 40, "id") + " FROM shapes",
    "SELECT " + nest_expression("(@ BETWEEN false AND true)", 40, "id") + " FROM shapes",
    "SELECT " + nest_expression("ARRAY[@]::VARCHAR", 12) + " FROM shapes",
    "SELECT " + nest_expression("(SELECT sum(1) OVER w, sum(1) OVER w WINDOW w AS (ORDER BY @))", 30),
    "SELECT " + " + ".join(["series"] * 100) + " FROM shapes",
    "SELECT " + ", ".join(["*"] * 100) + " FROM shapes",
    f"SELECT '{'x' * 50_000}' || id FROM shapes",
    "SELECT json_extract(metadata, '$.**') FROM shapes",
    "SELECT max(series, 999999) FROM shapes",
    "SELECT name.repeat(1000000) FROM shapes",
    "SELECT id::INTEGER[100000] FROM shapes",
    "SELECT 1 FROM shapes a JOIN shapes b ON a.image_id = b.image_id ORDER BY a.name",
    "SELECT 1 FROM shapes a JOIN shapes b ON b.id = b.id",
    "SELECT 1 FROM shapes a JOIN images i ON i.id = a.image_id JOIN shapes b ON i.id = b.image_id",
]


@pytest.mark.parametrize("text", [*MEMORY_EXHAUSTING_QUERIES.values(), *UNBOUNDED_QUERIES], ids=lambda text: text[:40])
def test_memory_intensive_query_is_not_bounded(text):
    assert not has_bounded_cost(text)


def test_query_with_a_long_parameter_is_not_bounded():
    assert has_bounded_cost("SELECT ? || name FROM shapes", ["x"])
    assert not has_bounded_cost("SELECT ? || name FROM shapes", ["x" * 1_000_000])


MEMORY_LIMITED_SERVER = """
import resource, sys, duckdb
from shapedex_proto.common.errors import LimitExceeded
from shapedex_server.store.sql.execution import restrict_connection
from shapedex_server.store.sql.user_queries import run_select

resource.setrlimit(resource.RLIMIT_DATA, (600 << 20, 600 << 20))
store = duckdb.connect(config={"threads": 2})
store.execute(sys.argv[2]).fetchall()
restrict_connection(store, sys.argv[1])
for text in sys.argv[3:]:
    try:
        run_select(store.cursor(), text, max_rows=10_000, timeout=100, is_cancelled=bool)
    except LimitExceeded as error:
        print(error)
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Windows and macOS do not enforce RLIMIT_DATA")
def test_memory_exhausting_queries_fail_without_growing_the_server(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    command = [
        sys.executable,
        "-c",
        MEMORY_LIMITED_SERVER,
        tmp_path,
        CREATE_TABLES_SQL,
        *MEMORY_EXHAUSTING_QUERIES.values(),
    ]
    *errors, peak_kib = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert ["needs more memory" in error for error in errors] == [True] * len(MEMORY_EXHAUSTING_QUERIES)
    assert int(peak_kib) < 250_000


def test_portable_memory_monitor_terminates_a_query():
    script = """
import threading, duckdb
from shapedex_server.store.sql.sandbox_child import monitor_memory
threading.Thread(target=monitor_memory, args=(300 << 20,), daemon=True).start()
for length in 1000, 900_000_000:
    print(duckdb.sql(f"SELECT strlen(repeat('x', {length}))").fetchall()[0][0], flush=True)
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (process.returncode, process.stdout.split(), process.stderr) == (1, ["1000"], "")
