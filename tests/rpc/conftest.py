import os

import pytest

from support.server import make_environment


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in os.environ.keys() - make_environment().keys():
        monkeypatch.delenv(name)


@pytest.fixture
def short_monitor_interval(monkeypatch):
    monkeypatch.setattr("shapedex_server.rpc.server.MONITOR_INTERVAL_SECONDS", 0.02)
