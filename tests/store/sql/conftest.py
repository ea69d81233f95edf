import duckdb
import pytest

from shapedex_server.store.scripts import read_macros
from shapedex_server.store.sql.execution import restrict_connection
from support.sql_samples import CREATE_TABLES_SQL


@pytest.fixture(scope="module")
def store_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("sql") / "it's [a] directory"


@pytest.fixture(scope="module")
def store(store_directory):
    store_directory.mkdir()
    (store_directory / "secret.csv").write_text("word\nsesame\n")
    with duckdb.connect(store_directory / "store.duckdb", config={"memory_limit": "1GB"}) as connection:
        connection.execute(CREATE_TABLES_SQL + read_macros())
        connection.execute("CREATE SEQUENCE ids")
        restrict_connection(connection, store_directory / "store.duckdb.work")
        yield connection
