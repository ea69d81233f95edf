"""The SQL macros and the view that are stored in the file."""

import os
import subprocess
import sys

import duckdb
import numpy as np
import pytest

from naive import sax as naive
from naive.sax import compute_mindist
from naive.shapes import compute_distances
from shapedex.results.sql import SqlResult
from shapedex_server.sax.words import compute_breakpoints, compute_min_error_words, to_text
from shapedex_server.store.scripts import read_macros, read_script
from shapedex_server.store.sql.execution import restrict_connection
from shapedex_server.store.sql.user_queries import run_select

SERIES = naive.make_smooth_series(np.random.default_rng(0), 6, 48)
SERIES[5] = np.roll(SERIES[0, ::-1], 7)
LETTERS = compute_min_error_words(SERIES, 10, 4).letters
WORDS = to_text(LETTERS).tolist()


def make_store(path):
    connection = duckdb.connect(path, config={"storage_compatibility_version": "v1.4.0"})
    connection.execute(read_script("schema.sql") + read_macros())
    connection.executemany(
        """INSERT INTO shapes (id, sax_word, series, collection_id, name, holes, touches_border, sax_shift, sax_error)
           VALUES (?, ?, ?, 1, '', 0, false, 0, 0)""",
        list(zip(range(6), WORDS, SERIES.tolist(), strict=True)),
    )
    return connection


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    directory = tmp_path_factory.mktemp("macros")
    with make_store(directory / "store.duckdb") as connection:
        restrict_connection(connection, directory / "work")
        yield connection


def select_rows(store, text):
    return SqlResult(run_select(store.cursor(), text, max_rows=1000, timeout=60, is_cancelled=bool))


def test_the_view_contains_every_rotation_of_every_word(store):
    expected = [(row, shift, word[shift:] + word[:shift]) for row, word in enumerate(WORDS) for shift in range(10)]
    assert select_rows(store, "SELECT shape_id, shift, word FROM sax_rotations ORDER BY ALL") == expected


def test_a_word_rotates_in_both_directions_by_any_shift(store):
    assert select_rows(store, "SELECT sax_rotate('abcd', -1), sax_rotate('abcd', 9), sax_rotate(NULL, 1)") == [
        ("dabc", "bcda", None)
    ]


@pytest.mark.parametrize("alphabet", range(2, 27))
def test_mindist_equals_the_reference(store, alphabet):
    a, b = np.random.default_rng(alphabet).integers(0, alphabet, (2, 1, 200), dtype=np.uint8)
    query = "SELECT sax_breakpoints($3), sax_mindist($1, $2, alphabet := $3)"
    [(sql_breakpoints, distance)] = store.execute(
        query, [*to_text(a).tolist(), *to_text(b).tolist(), alphabet]
    ).fetchall()
    assert sql_breakpoints == pytest.approx(compute_breakpoints(alphabet), abs=1e-7)
    assert distance == pytest.approx(compute_mindist(a[0], b[0], alphabet), abs=1e-6)


DISTANCES = """
    SELECT shape_distance(a.series, b.series), shape_distance(a.series, b.series, mirror := false),
        sax_mindist(a.sax_word, b.sax_word)
    FROM shapes a, shapes b ORDER BY a.id, b.id
"""
EXPECTED = np.column_stack(
    [
        *(compute_distances(SERIES, SERIES, mirror).ravel() for mirror in (True, False)),
        [compute_mindist(a, b, 4) for a in LETTERS for b in LETTERS],
    ]
)


def test_distances_equal_the_reference_after_validation(store):
    np.testing.assert_allclose(list(select_rows(store, DISTANCES)), EXPECTED, atol=1e-6)


def test_arguments_may_be_subqueries_or_null(store):
    select_first = "(SELECT {} FROM shapes WHERE id = 0)".format
    query = f"""
        SELECT shape_distance(series, {select_first("series")}), sax_mindist({select_first("sax_word")}, sax_word),
            shape_distance(series, NULL::FLOAT[]), sax_mindist(sax_word, NULL::VARCHAR)
        FROM shapes WHERE id = 1
    """
    assert select_rows(store, query) == [pytest.approx((EXPECTED[1][0], EXPECTED[1][2], None, None), abs=1e-6)]


def test_the_macros_work_when_the_file_is_attached_under_an_alias(store, tmp_path):
    make_store(tmp_path / "store.duckdb").close()
    query = """
        SELECT {0}shape_distance(a.series, b.series), {0}shape_distance(a.series, b.series, mirror := false),
            {0}sax_mindist(a.sax_word, {0}sax_rotate(b.sax_word, 3), alphabet := 5),
            (SELECT max(word) FROM {0}sax_rotations)
        FROM {0}shapes a, {0}shapes b ORDER BY a.id, b.id
    """
    with duckdb.connect() as connection:
        connection.execute(f"ATTACH '{tmp_path / 'store.duckdb'}' AS other (READ_ONLY)")
        assert connection.execute(query.format("other.")).fetchall() == store.execute(query.format("")).fetchall()


def test_a_client_without_shapedex_can_use_the_macros(tmp_path):
    """SHAPEDEX_TEST_STOCK_PYTHON may name an interpreter that has another release of DuckDB."""
    make_store(tmp_path / "store.duckdb").close()
    script = """
import sys, duckdb
store = duckdb.connect(sys.argv[1], read_only=True)
print(*store.execute("SELECT count(DISTINCT (shape_id, word)) FROM sax_rotations").fetchall()[0])
print(*(value for row in store.execute(sys.argv[2]).fetchall() for value in row))
"""
    python = os.environ.get("SHAPEDEX_TEST_STOCK_PYTHON", sys.executable)
    output = subprocess.check_output([python, "-c", script, tmp_path / "store.duckdb", DISTANCES], text=True)
    np.testing.assert_allclose(np.array(output.split(), float), [60, *np.ravel(EXPECTED)], atol=1e-6)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("sax_mindist('ab', 'abc')", "one length"),
        ("sax_mindist('az', 'ab')", "outside the alphabet"),
        ("sax_mindist('ad', 'da', alphabet := 30)", "from 2 to 26"),
        ("shape_distance([1, 2], [1, 2, 3])", "one length"),
    ],
)
def test_mismatched_arguments_name_the_cause(store, call, cause):
    with pytest.raises(duckdb.Error, match=cause):
        store.execute(f"SELECT {call}").fetchall()
