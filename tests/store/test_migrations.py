"""A store that release 0.1.0 wrote opens with all its data. `format_1/generate.py` generated it."""

import json
import subprocess
import sys
from compression import zstd

import duckdb
import pytest

import shapedex
from shapedex_proto.v1 import service_pb2 as api
from store.format_1.generate import DIRECTORY, make_files, run_queries

COLUMNS = """
    SELECT table_name, column_name, data_type FROM duckdb_columns() WHERE NOT internal
    ORDER BY table_name, column_index
"""


@pytest.fixture(autouse=True)
def format_1_store(store_path):
    store_path.write_bytes(zstd.decompress((DIRECTORY / "store.zst").read_bytes()))


def read_tables(path, columns=None):
    """Return the rows of each table, with all its columns or with those in `columns`, by table name."""
    with duckdb.connect(path, read_only=True) as connection:
        columns = columns or {
            name: connection.table(name).columns for (name,) in connection.sql("SHOW TABLES").fetchall()
        }
        return columns, {
            table: connection.sql(f"SELECT {', '.join(names)} FROM {table} ORDER BY ALL").fetchall()
            for table, names in columns.items()
        }


def test_every_row_is_retained_and_the_schema_is_that_of_a_new_store(store_path, tmp_path):
    columns, old_rows = read_tables(store_path)
    with shapedex.connect(store_path) as migrated, shapedex.connect(tmp_path / "new.duckdb") as new:
        assert list(migrated.sql(COLUMNS)) == list(new.sql(COLUMNS))
    _, new_rows = read_tables(store_path, columns)
    assert [row[1:] for row in new_rows.pop("shapedex")] == [row[1:] for row in old_rows.pop("shapedex")]
    assert new_rows == old_rows and len(old_rows["shapes"]) == 25


def test_every_kind_of_query_returns_the_same_result(store_path):
    with shapedex.connect(store_path) as db:
        results = run_queries(db)
        assert min(shape.confidence for shape in db.collection("plates").shapes()) == 1
    for name, rows in json.loads((DIRECTORY / "results.json").read_text()).items():
        assert rows and results[name] == [pytest.approx(row, abs=1e-5) for row in rows], name


def test_metadata_becomes_annotations_that_survive_tracing_again(db):
    plates = db.collection("plates")
    assert [(annotation.name, annotation.metadata) for annotation in plates.list_annotations()] == [
        (None, {"site": "north", "confidence": "high"}),
        *[(None, {"year": 1906})] * 2,
        ("plate.png #2", {"site": None, "species": "io"}),
        ("plate.png #3", {"mm": 4.5}),
        ("wing", {"species": "aedes"}),
    ]
    expected = {shape.name: shape.metadata for shape in plates.shapes("name != 'copy.jpg #4'")}
    request = api.AddRequest(collection="plates", source="scanner", tracing={"min_size": 5})
    for file in make_files().values():
        request.files.add(path=file.path, content=file.content)
    [response] = db.transport.exchange("Add", [request])
    assert (len(response.replaced), len(plates.list_orphaned_annotations())) == (4, 0)
    assert {shape.name: shape.metadata for shape in plates.shapes("name != 'copy.jpg #4'")} == expected


def test_macros_are_reinstalled(store_path):
    with duckdb.connect(store_path) as connection:
        connection.execute("CREATE OR REPLACE MACRO sax_rotate(word, shift) AS 'outdated'")
    with shapedex.connect(store_path) as db:
        assert db.sql("SELECT sax_rotate('abcd', 1)")[0] == ("bcda",)


@pytest.mark.parametrize(("killed_after", "version"), [("MIGRATIONS[1]", 1), ("migrate_store", 2)])
def test_a_kill_leaves_the_old_store_or_the_new_one(store_path, killed_after, version):
    script = f"""
import os, pathlib, sys
from shapedex_server.store import database, migrations
function = migrations.{killed_after}
migrations.{killed_after} = lambda *arguments: (function(*arguments), os._exit(9))
database.Store(pathlib.Path(sys.argv[1]))
"""
    assert subprocess.run([sys.executable, "-c", script, store_path]).returncode == 9
    with duckdb.connect(store_path, read_only=True) as connection:
        assert connection.sql("SELECT format_version FROM shapedex").fetchall() == [(version,)]
        assert (("annotations",) in connection.sql("SHOW TABLES").fetchall()) == (version == 2)
    with shapedex.connect(store_path) as db:
        assert (len(db.collection("plates")), len(db.collection("plates").list_annotations())) == (13, 6)
