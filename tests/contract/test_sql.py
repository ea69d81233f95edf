"""`db.sql`, and the SQL conditions of `where`."""

import re
from pathlib import Path

import duckdb
import numpy as np
import pandas
import polars
import pytest

import shapedex
from naive import sax as naive

SQL_DOCUMENTATION = (Path(__file__).resolve().parents[2] / "docs" / "sql.md").read_text("utf-8")
EXAMPLES = re.findall(r"```sql\n(.*?)```", SQL_DOCUMENTATION, re.DOTALL)

RADII = 10 + naive.make_smooth_series(np.random.default_rng(0), 12, 256).astype(float)
RADII[11] = np.roll(RADII[0], 40)


@pytest.fixture
def moths(db):
    moths = db.create_collection("moths")
    metadata = [{"species": ["io", "luna"][row % 2], "year": 1990 + row} for row in range(12)]
    moths.add_series(RADII, names=[f"moth {row}" for row in range(12)], metadata=metadata)
    return moths


def test_every_documented_example_returns_rows(db, moths):
    assert len(EXAMPLES) >= 5
    assert [example for example in EXAMPLES if not len(db.sql(example))] == []


def test_the_documented_columns_match_the_schema(db):
    documented = re.findall(r"^\| `(\w+)` \| [^|]+ \| (`.*`) \|$", SQL_DOCUMENTATION, re.MULTILINE)
    assert len(documented) >= 6
    for table, columns in documented:
        assert sorted(re.findall(r"`(\w+)`", columns)) == sorted(row[0] for row in db.sql(f"DESCRIBE {table}"))


def test_stored_words_are_the_min_error_words(db, moths):
    rows = db.sql("SELECT series, sax_word, sax_shift, sax_error FROM shapes LIMIT 4")
    assert len(rows) == 4
    for series, word, shift, error in rows:
        symbols, best_shift, min_error = naive.find_best_word(series, 20, 4)
        assert (word, shift, error) == (
            "".join("abcd"[x] for x in symbols),
            best_shift,
            pytest.approx(min_error, rel=1e-5),
        )


@pytest.mark.parametrize("mirror", [True, False])
def test_the_distance_macro_agrees_with_pairs(db, moths, mirror):
    query = """
        SELECT a.id, b.id, shape_distance(a.series, b.series, mirror := $mirror) AS distance
        FROM shapes a, shapes b WHERE a.id < b.id ORDER BY distance LIMIT 10
    """
    expected = [(pair.a.id, pair.b.id, pytest.approx(pair.distance, abs=1e-6)) for pair in moths.pairs(mirror=mirror)]
    assert list(db.sql(query, {"mirror": mirror})) == expected


def test_parameters_and_python_values(db, moths):
    rows = db.sql("SELECT name, metadata FROM shapes WHERE name = ?", ["moth 3"])
    assert (rows.columns, list(rows)) == (["name", "metadata"], [("moth 3", {"species": "luna", "year": 1993})])


def test_arrow_consumers_read_a_result(db, moths):
    rows = db.sql("SELECT name, sax_shift FROM shapes ORDER BY id")
    assert polars.DataFrame(rows).rows() == list(rows)
    assert pandas.DataFrame.from_arrow(rows)["name"].tolist() == [name for name, _ in rows]
    assert duckdb.connect().sql("FROM rows").fetchall() == list(rows)


def test_the_store_is_usable_after_rejected_queries(db, moths, tmp_path):
    (tmp_path / "secret.txt").write_text("sesame")
    for text, limits, error in [
        ("DELETE FROM shapes", {}, shapedex.InvalidInput),
        (f"FROM read_text('{tmp_path}/secret.txt')", {}, shapedex.InvalidInput),
        ("SELECT id FROM shapes", {"max_rows": 11}, shapedex.LimitExceeded),
        ("SELECT range(3000000000)", {}, shapedex.LimitExceeded),
        ("SELECT sum(hash(range)) FROM range(1000000000000000)", {"timeout": 0.3}, shapedex.Timeout),
    ]:
        with pytest.raises(error):
            db.sql(text, **limits)
    moths.add_series(RADII[:1])
    assert list(db.sql("SELECT count(*) FROM shapes")) == [(13,)]


@pytest.mark.parametrize(
    "condition",
    ["species = 'io' AND year > 1997", "year IN (SELECT unnest([1998, 2000]))"],
    ids=["in_process", "sandboxed"],
)
def test_where_exposes_metadata_keys_as_columns(moths, condition):
    assert [shape.name for shape in moths.shapes(where=condition)] == ["moth 8", "moth 10"]


def test_where_is_validated_like_sql(moths):
    with pytest.raises(shapedex.InvalidInput, match="not allowed"):
        moths.pairs(where="EXISTS (FROM glob('*'))")
    with pytest.raises(shapedex.InvalidInput, match="species"):
        moths.pairs(where="specis = 'io'")
