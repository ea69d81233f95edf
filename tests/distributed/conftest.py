from contextlib import closing

import pytest

import distributed
from shapedex_server.distributed.workers import DaskCluster
from support.loopback_cluster import LoopbackCluster, restrict_route_lookups


@pytest.fixture(scope="session", autouse=True)
def loopback_address_lookup():
    with restrict_route_lookups():
        yield


@pytest.fixture(scope="session")
def nodes(loopback_address_lookup):
    with closing(LoopbackCluster()) as nodes:
        yield nodes


@pytest.fixture(scope="session")
def observer(nodes):
    with distributed.Client(nodes.address, set_as_default=False) as client:
        yield client


@pytest.fixture
def task_workers(monkeypatch):
    """The address of the worker that ran each task completed so far."""
    addresses, iter_results = [], DaskCluster.iter_results

    def iter_recorded_results(cluster, function, *arguments):
        def run_with_address(*task_arguments):
            return distributed.get_worker().address, function(*task_arguments)

        for item, (address, result) in iter_results(cluster, run_with_address, *arguments):
            addresses.append(address)
            yield item, result

    monkeypatch.setattr(DaskCluster, "iter_results", iter_recorded_results)
    return addresses


@pytest.fixture
def always_distribute(monkeypatch):
    """Send even small jobs to the cluster."""
    monkeypatch.setattr(DaskCluster, "should_distribute", lambda *_: True)
