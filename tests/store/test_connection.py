"""Locking of the store's file, and refusal of other files."""

import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

import duckdb
import pytest

import shapedex
from shapedex.transports.probe import is_served
from shapedex_server.store import connection as store_connection
from support.server import COMMAND, READ_TOKEN, TOKEN, ServerProcess, make_environment, run_server


@contextmanager
def open_in_subprocess(module, path):
    """Open a file in another process, with `duckdb` or `shapedex`."""
    script = f"import sys, {module}; db = {module}.connect(sys.argv[1]); print(flush=True); sys.stdin.read()"
    with subprocess.Popen(
        [sys.executable, "-c", script, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        assert process.stdout.readline()
        yield process


def read_directory(directory):
    return {path.name: path.is_file() and path.read_bytes() for path in directory.iterdir()}


def test_the_path_connects_to_the_server_without_loading_an_engine(store_path, make_series):
    script = (
        "import sys, shapedex; moths = shapedex.connect(sys.argv[1]).collection('moths');"
        "print(len(moths.search(moths.shapes()[0])), {'numba', 'duckdb', 'shapedex_server'} & set(sys.modules))"
    )
    with ServerProcess(store_path) as server, shapedex.connect(store_path) as db:
        moths = db.create_collection("moths")
        moths.add_series(make_series(5))
        assert subprocess.check_output([sys.executable, "-c", script, store_path], text=True) == "4 set()\n"
        command = [*COMMAND, "sql", "--db", store_path, "--format", "csv", "SELECT count(*) AS n FROM shapes"]
        assert subprocess.check_output(command, text=True, env=make_environment(SHAPEDEX_TOKEN="other")).split() == [
            "n",
            "5",
        ]
        with shapedex.connect(store_path, READ_TOKEN) as reader, pytest.raises(shapedex.PermissionDenied):
            reader.delete_collection("moths")

        server.kill()
        server.address = "127.0.0.1:0"
        server.start()
        assert len(moths) == 5, "the client reconnects to the new port"
    with shapedex.connect(store_path) as db:
        assert len(db.collection("moths")) == 5, "the stale lock file of a killed server is ignored"


def test_a_second_server_and_a_cluster_are_refused(store_path):
    with run_server(store_path) as server:
        with pytest.raises(shapedex.StoreError, match=r"a server .* already has .* open"), run_server(store_path):
            pass
        for address in store_path, server.url:
            with pytest.raises(shapedex.InvalidInput, match="serve --cluster"):
                shapedex.connect(address, TOKEN, cluster=server.url)


def test_the_error_names_the_lock_owner(store_path):
    with (
        open_in_subprocess("shapedex", store_path) as process,
        pytest.raises(shapedex.StoreError, match=f"{process.pid}.*shapedex serve"),
    ):
        shapedex.connect(store_path)
    with (
        open_in_subprocess("duckdb", store_path) as process,
        pytest.raises(shapedex.StoreError, match=f"DuckDB client.*{process.pid}"),
    ):
        shapedex.connect(store_path)
    with duckdb.connect(store_path), pytest.raises(shapedex.StoreError, match="DuckDB client"):
        shapedex.connect(store_path)
    shapedex.connect(store_path).close()


def test_connections_in_one_process_share_the_store_and_leave_only_the_file(store_path, make_series):
    first, second = shapedex.connect(store_path), shapedex.connect(store_path.parent / "." / store_path.name)
    moths = first.create_collection("moths")
    moths.add_series(make_series(3))
    first.close()
    first.close()
    with pytest.raises(shapedex.StoreError, match="closed"):
        len(moths)
    assert second.sql("SELECT len(repeat('x', count(*))) FROM shapes")[0] == (3,)
    del second
    assert list(store_path.parent.iterdir()) == [store_path]


def test_reading_the_store_file_retains_its_lock(store_path):
    with shapedex.connect(store_path) as db:
        assert len(db.create_collection("moths").add(store_path).failed) == 1
        command = [sys.executable, "-c", "import sys, duckdb; duckdb.connect(sys.argv[1])", store_path]
        assert "Could not set lock" in subprocess.run(command, capture_output=True, text=True).stderr


def write_foreign_database(path):
    with duckdb.connect(path) as connection:
        connection.execute("PRAGMA disable_checkpoint_on_shutdown; CREATE TABLE accounts AS SELECT 1 AS id")


def write_sqlite_database(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("CREATE TABLE accounts (id)")


def write_newer_store(path):
    shapedex.connect(path).close()
    with duckdb.connect(path) as connection:
        connection.execute("PRAGMA disable_checkpoint_on_shutdown; UPDATE shapedex SET format_version = 99")


def write_truncated_store(path):
    shapedex.connect(path).close()
    path.write_bytes(path.read_bytes()[:20_000])


@pytest.mark.parametrize(
    ("write_file", "message"),
    [
        (write_foreign_database, "not a shapedex store"),
        (lambda path: duckdb.connect(path).close(), "not a shapedex store"),
        (write_sqlite_database, "not a shapedex store"),
        (lambda path: path.write_text("x,y\n1,2\n"), "not a shapedex store"),
        (lambda path: path.touch(), "empty file"),
        (lambda path: path.mkdir(), r"is a (folder|directory)"),
        (lambda path: store_connection.get_log_path(path).write_text("rows"), "missing store"),
        (write_newer_store, "needs a newer shapedex"),
        (write_truncated_store, "is corrupt"),
    ],
)
def test_an_invalid_store_is_refused_unmodified(store_path, write_file, message):
    write_file(store_path)
    original_files = read_directory(store_path.parent)
    with pytest.raises(shapedex.Error, match=message):
        shapedex.connect(store_path)
    assert read_directory(store_path.parent) == original_files


def test_a_missing_directory_is_named(tmp_path):
    with pytest.raises(shapedex.StoreError, match=r"directory .* does not exist"):
        shapedex.connect(tmp_path / "missing" / "store.duckdb")


def test_the_health_probe_passes_only_while_a_server_has_the_store_open(store_path):
    assert not is_served(store_path)
    with shapedex.connect(store_path):
        assert not is_served(store_path)
    with run_server(store_path):
        assert is_served(store_path)
