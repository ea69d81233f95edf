import os
from contextlib import ExitStack, contextmanager
from functools import cache

import numpy as np
import pytest

import shapedex
from shapedex_server.metrics import selection
from support.server import TOKEN, run_server

# Only tests/vision uses the models, even where the extra is installed.
os.environ["SHAPEDEX_MODEL_FALLBACK"] = "off"
# The tests' collections are small, and most must still be searched through a forest.
selection._MAX_SCANNED_ROWS = 24


def pytest_configure(config):
    config.addinivalue_line("markers", "shared_store: the `db` fixture reuses one store, so its ids do not start at 1")


@contextmanager
def connect_store(path, transport_name):
    if transport_name == "embedded":
        with shapedex.connect(path) as db:
            yield db
    else:
        with run_server(path) as server, shapedex.connect(server.url, TOKEN) as db:
            yield db


@pytest.fixture(params=["embedded", "grpc"])
def transport_name(request):
    return request.param


@pytest.fixture
def open_database(store_path, transport_name):
    """Return a function that opens this test's store, embedded or through a gRPC server. Each call is a restart."""
    return lambda: connect_store(store_path, transport_name)


@pytest.fixture
def new_db(open_database):
    """A connection to a new store at `store_path`, whose ids start at 1."""
    with open_database() as db:
        yield db


@pytest.fixture(scope="module")
def get_shared_address(tmp_path_factory):
    """Return a function from a transport's name to the address of a store that remains open for the entire module."""
    with ExitStack() as stack:

        @cache
        def open_store(transport_name):
            path = tmp_path_factory.mktemp("shared") / "store.duckdb"
            return stack.enter_context(connect_store(path, transport_name)).transport.address

        yield open_store


@pytest.fixture
def db(request, transport_name, get_shared_address):
    """`new_db` or, with the mark `shared_store`, a new connection to the module's store, which has no collections."""
    if not request.node.get_closest_marker("shared_store"):
        yield request.getfixturevalue("new_db")
        return
    with shapedex.connect(get_shared_address(transport_name), TOKEN) as db:
        for collection in db.collections():
            db.delete_collection(collection.name)
        yield db


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """Change to an empty directory, in which commands create their default store."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SHAPEDEX_DB", raising=False)


@pytest.fixture
def store_path(tmp_path):
    """The path of the store that `open_database` and `new_db` open."""
    return tmp_path / "store.duckdb"


@pytest.fixture
def make_series():
    """A function that returns `(row_count, length)` uniform noise, which neither an index nor compression exploits."""
    rng = np.random.default_rng(0)
    return lambda row_count, length=256: rng.uniform(1, 2, (row_count, length)).astype(np.float32)
