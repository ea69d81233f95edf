"""Each table function returns the rows of its Python call, in `db.sql` and in the user's DuckDB connection."""

import datetime

import duckdb
import numpy as np
import pyarrow
import pytest

import shapedex
from shapedex.sql.functions import declare_functions
from shapedex_proto.common.sql_functions import TABLE_FUNCTION_NAMES
from shapedex_server.service import search
from support.deformations import make_outline_clusters
from support.synthetic_images import draw_scene

OUTLINES = make_outline_clusters(4, 5)


@pytest.fixture
def moths(db):
    moths = db.create_collection("moths", length=64)
    metadata = [{"odd": row % 2, "it's": f"site {row % 3}", "name": row / 2, "wet": row > 9} for row in range(20)]
    moths.add_outlines(OUTLINES, metadata=metadata)
    db.create_collection("plates", length=64).add_outlines(OUTLINES[::3], metadata={"year": 1906})
    return moths


@pytest.fixture(params=["db.sql", "own connection"])
def run_sql(request, db):
    """Return a function from a statement and its parameters to an Arrow table."""
    if request.param == "db.sql":
        yield lambda text, parameters=None: pyarrow.table(db.sql(text, parameters))
        return
    with duckdb.connect() as connection:
        db.register_functions(connection)
        db.register_functions(connection)
        yield lambda text, parameters=None: connection.sql(text, params=parameters).to_arrow_table()


def assert_same_table(actual, result):
    """A column that the Python result omits, since none of its rows has a value, must be null."""
    expected = pyarrow.table(result)
    assert len(expected) and actual.select(expected.column_names).to_pylist() == expected.to_pylist()
    assert all(actual[name].null_count == len(actual) for name in {*actual.column_names} - {*expected.column_names})


COMMON_OPTIONS = [
    {},
    {"k": 4, "mirror": False, "max_rotation": 120, "where": "odd = 1"},
    {"metric": "dtw", "band": 0.1},
]
ELASTIC_OPTIONS = {"metric": "elastic", "shortlist": 12, "threshold": 0.4}
PROJECTION_OPTIONS = {
    "method": "projection",
    "rounds": 40,
    "seed": 3,
    "time_budget": 600,
    "across": "odd",
    "threshold": 0.2,
}
CALLS = {
    "read_shapes('moths'": (lambda moths, **options: moths.shapes(**options), [{}, {"where": "odd = 1"}]),
    "search_shapes('moths', 3": (
        lambda moths, **options: moths.search(3, **options),
        [*COMMON_OPTIONS, ELASTIC_OPTIONS, {"context": True}, {"metric": "partial"}],
    ),
    "find_pairs('moths'": (lambda moths, **options: moths.pairs(**options), [*COMMON_OPTIONS, PROJECTION_OPTIONS]),
    "join_shapes('moths', 'plates'": (
        lambda moths, **options: moths.join("plates", **options),
        [{"metric": "partial"}, {"each": 2, "context": True, "where": "odd = 0", "other_where": "year > 1900"}],
    ),
    "find_motifs('moths'": (
        lambda moths, **options: moths.motifs(**options),
        [ELASTIC_OPTIONS, PROJECTION_OPTIONS, {"threshold": 0.1, "grouping": "linked"}],
    ),
    "find_discords('moths'": (lambda moths, **options: moths.discords(**options), [*COMMON_OPTIONS, {"across": "odd"}]),
}


def test_shape_functions_equal_the_python_calls(moths, run_sql):
    for call, (method, option_sets) in CALLS.items():
        for options in option_sets:
            named = "".join(f', "{name.replace("where", "filter")}" := ${name}' for name in options)
            assert_same_table(run_sql(f"FROM {call}{named})", options), method(moths, **options))


def test_only_the_partial_metric_has_segment_columns(moths, run_sql):
    assert "overlap" not in run_sql("FROM find_motifs('moths', k := 1, threshold := 0.1)").column_names


def test_image_functions_equal_the_python_calls(db, run_sql, tmp_path):
    for seed in range(3):
        draw_scene(seed).save(tmp_path / f"{seed}.png")
        draw_scene(seed).resize((160, 120)).save(tmp_path / f"{seed}.jpg")
    photos, others = db.create_collection("photos"), db.create_collection("others")
    photos.add([*tmp_path.glob("*.png"), *tmp_path.glob("*.jpg")], objects="none")
    others.add(tmp_path / "0.png", objects="none")
    assert_same_table(run_sql("FROM find_duplicates('photos', k := 2)"), photos.duplicates(k=2))
    assert_same_table(run_sql("FROM find_duplicates('photos', other := 'others')"), photos.duplicates(others))
    assert_same_table(
        run_sql("FROM search_images('photos', 2, threshold := 0.5)"), photos.similar_images(2, threshold=0.5)
    )
    expected = photos.similar_images(2, k=3, method="signature")
    assert_same_table(run_sql("FROM search_images('photos', 2, k := 3, method := 'signature')"), expected)
    assert_same_table(
        run_sql("FROM read_signatures('photos')"), db.sql("FROM signatures WHERE image_id <= 6 ORDER BY 1")
    )


def test_a_lateral_search_equals_search_many(moths, run_sql):
    rows = run_sql("""
        SELECT s.id AS query_id, m.id, m.distance
        FROM read_shapes('moths') s, search_shapes('moths', s.id, k := 1 + s.odd) m
        ORDER BY query_id, m.distance
    """)
    expected = [
        {"query_id": shape.id, "id": match.shape.id, "distance": match.distance}
        for shape in moths.shapes()
        for match in moths.search(shape, k=1 + shape.metadata["odd"])
    ]
    assert rows.to_pylist() == expected
    series = np.linspace(1, 2, 9)
    assert_same_table(run_sql("FROM search_shapes('moths', ?)", [series.tolist()]), moths.search(series))
    assert not run_sql("FROM search_shapes('moths', NULL)")


def test_rotations_equal_the_stored_view(db, moths, run_sql):
    expected = db.sql("FROM sax_rotations WHERE shape_id <= 20 ORDER BY ALL")
    assert_same_table(run_sql("FROM read_sax_rotations('moths') ORDER BY ALL"), expected)


def test_columns_reflect_later_collections_and_keys(db, run_sql):
    later = db.create_collection("later")
    assert not run_sql("FROM read_shapes('later')")
    later.add_outlines(OUTLINES[:2], metadata=[{"day": datetime.date(1901, 2, 3), "sizes": [1, 2]}, {'a"/b': 1.5}])
    assert_same_table(run_sql("FROM read_shapes('later')"), later.shapes())


@pytest.mark.parametrize(
    ("call", "error_type", "message"),
    [
        ("find_pairs('none')", shapedex.NotFound, "there is no collection 'none'"),
        ("find_pairs('moths', k := 0)", shapedex.InvalidInput, "k must be at least 1, got 0"),
        ("find_pairs('moths', method := 'fast')", shapedex.InvalidInput, "`method` must be one of"),
        ("search_shapes('moths', 'secret.png')", shapedex.InvalidInput, "query must be a shape's id"),
        ("read_shapes('moths', filter := 'EXISTS (FROM find_pairs(''moths''))')", shapedex.InvalidInput, "in a filter"),
    ],
)
def test_an_invalid_argument_raises_the_python_error_message(db, moths, call, error_type, message):
    with pytest.raises(error_type, match=message) as raised:
        db.sql(f"FROM {call}")
    assert "UDF" not in str(raised.value)
    with duckdb.connect() as connection, pytest.raises(duckdb.Error, match=message):
        db.register_functions(connection)
        connection.execute(f"FROM {call}").fetchall()


def test_validation_and_timeout_apply_to_statements_with_table_functions(db, moths, tmp_path):
    (tmp_path / "secret.csv").write_text("secret")
    for source in (f"read_text('{tmp_path}/secret.csv')", "query('SELECT 1')"):
        with pytest.raises(shapedex.InvalidInput, match="is not allowed"):
            db.sql(f"FROM read_shapes('moths'), {source}")
    with pytest.raises(shapedex.Timeout):
        db.sql(f"SELECT max(hash(id + range)) FROM read_shapes('moths'), range({10**14})", timeout=0.5)
    assert {function.name for function in declare_functions()} | {"read_sax_rotations"} == TABLE_FUNCTION_NAMES


@pytest.mark.parametrize("is_loaded", [True, False])
def test_a_statement_reads_tables_and_index_at_one_commit(db, moths, monkeypatch, is_loaded):
    if is_loaded:
        moths.search(1)
    parse_options, writes = search.parse_query_options, [lambda: moths.delete([2, 4])]

    def write_then_parse(request):
        while writes:
            writes.pop()()
        return parse_options(request)

    monkeypatch.setattr(search, "parse_query_options", write_then_parse)
    [(stored_count, indexed_count)] = db.sql("""
        SELECT (SELECT count(*) FROM shapes WHERE collection_id = 1),
            (SELECT count(*) + 1 FROM search_shapes('moths', 1, k := 99, filter := 'odd IN (SELECT * FROM range(2))'))
    """)
    assert stored_count == indexed_count == (20 if is_loaded else 18) and len(moths) == 18


def test_search_many_converts_to_a_table(moths, monkeypatch):
    monkeypatch.setattr("shapedex.collection.query_inputs._MAX_REQUEST_BYTES", 1)
    queries = [3, OUTLINES[7], moths.shapes()[9]]
    results = moths.search_many(queries, k=2)
    assert results == [moths.search(query, k=2) for query in queries]
    expected = [{"query": index} | row for index in range(3) for row in pyarrow.table(results[index]).to_pylist()]
    assert pyarrow.table(results).to_pylist() == expected
    assert moths.search_many([1, 2], threshold=0) == [[], []] and moths.search_many([]) == []


def test_python_gets_and_paginates_shapes(moths):
    assert moths.get_shapes([5, 2]) == [moths.shapes()[4], moths.shapes()[1]]
    with pytest.raises(shapedex.NotFound, match="no shape 21 in the collection 'moths'"):
        moths.get_shapes([1, 21])
    first = moths.shapes(page_size=15)
    last = moths.shapes(page_size=15, page_token=first.next_page_token)
    assert [*first, *last] == list(moths.shapes()) and last.next_page_token is None
