"""Progress, cancellation, memory, and missing or failing cluster nodes."""

import os
import socket
import threading
from contextlib import closing, nullcontext

import dask
import numpy as np
import psutil
import pytest

import shapedex
from shapedex_proto.common.errors import Cancelled, LimitExceeded, Unavailable
from shapedex_server.distributed import connection, join, workers
from shapedex_server.distributed.connection import connect_cluster
from shapedex_server.distributed.metric import DistributedEuclideanMetric
from shapedex_server.forest.hits import UNLIMITED
from shapedex_server.runtime.execution import Executor
from shapedex_server.runtime.progress import ProgressReporter
from support.certificates import create_self_signed_certificate
from support.cluster_inputs import make_tied_series
from support.loopback_cluster import HOST, LoopbackCluster
from support.selections import make_selection
from support.server import wait_until

SELECTION = make_selection(make_tied_series(4000, 3) - 1)


@pytest.fixture
def cluster(nodes, always_distribute):
    with closing(connect_cluster(nodes.address)) as cluster:
        yield cluster


@pytest.fixture
def short_timeout(monkeypatch):
    monkeypatch.setattr(workers, "CONNECT_TIMEOUT_SECONDS", 1.0)


def find_pairs(executor, selection=SELECTION):
    return (
        DistributedEuclideanMetric(selection, executor=executor)
        .join_closest(None, UNLIMITED, 0.015)[["a", "b", "distance", "shift"]]
        .tolist()
    )


def count_tasks(observer):
    return sum(len(keys) for listing in (observer.processing(), observer.has_what()) for keys in listing.values())


def is_any_worker_executing(observer):
    return any(observer.run(lambda dask_worker: len(dask_worker.active_keys)).values())


def test_every_socket_is_on_loopback(nodes, cluster):
    find_pairs(Executor(cluster=cluster))
    for pid in (os.getpid(), *(process.pid for process in nodes.processes.values())):
        sockets = psutil.Process(pid).net_connections()
        hosts = {address.ip for entry in sockets for address in (entry.laddr, entry.raddr) if address}
        assert HOST in hosts and hosts <= {HOST, "::1", f"::ffff:{HOST}"}


def test_progress_is_monotonic_and_pending_tasks_are_bounded(cluster, observer):
    steps, task_counts = [], []

    def record_progress(stage_name, done, total):
        steps.append((done, total))
        task_counts.append(count_tasks(observer))

    find_pairs(Executor(ProgressReporter(record_progress), cluster))
    assert len(steps) > 8 and steps == sorted(steps) and steps[0][0] < steps[-1][0] == steps[-1][1]
    assert 0 < max(task_counts) <= 6  # Two for each worker, and those whose release is in transit.
    assert wait_until(lambda: not count_tasks(observer) and not is_any_worker_executing(observer))


def test_distant_partitions_are_never_in_one_task(cluster, monkeypatch):
    counts, pack_rows = [], join.pack_rows
    monkeypatch.setattr(
        join, "pack_rows", lambda selection, rows: counts.append(len(rows)) or pack_rows(selection, rows)
    )
    sizes = 4.0 ** (np.arange(4000) % 2)[:, None]
    selection = make_selection((SELECTION.features.series * sizes).astype("f4"))
    DistributedEuclideanMetric(selection, executor=Executor(cluster=cluster)).join_closest(None, 10**6, 1e-4)
    assert 4000 <= sum(counts) < 4400


def test_cancelling_stops_the_kernels_on_the_workers(cluster, observer, monkeypatch):
    # Equal magnitudes with random phases defeat the forest: this is one task of 3 billion comparisons.
    phases = np.exp(2j * np.pi * np.random.default_rng(0).random((80_000, 33))) * (np.arange(33) % 32 > 0)
    selection, executor = make_selection(np.fft.irfft(phases).astype("f4")), Executor(cluster=cluster)
    monkeypatch.setattr(join, "choose_partition_size", lambda *_: selection.row_count)
    monkeypatch.setattr(join, "_TASK_SECONDS", np.inf)

    def cancel_when_running():
        wait_until(lambda: is_any_worker_executing(observer))
        executor.cancellation.cancel()

    threading.Thread(target=cancel_when_running).start()
    with pytest.raises(Cancelled):
        DistributedEuclideanMetric(selection, executor=executor).join_closest(None, 10, np.inf)
    assert wait_until(lambda: not count_tasks(observer) and not is_any_worker_executing(observer))


def test_worker_exception_propagates_unchanged(cluster):
    def raise_error(payload, cancel_flag):
        raise LimitExceeded(f"{payload} is too many")

    with pytest.raises(LimitExceeded, match="7 is too many"):
        cluster.map(raise_error, int, [7], Executor(), "testing")


def test_jobs_share_a_cluster(cluster):
    expected = find_pairs(Executor())
    assert Executor().map(lambda _: find_pairs(Executor(cluster=cluster, worker_count=1)), range(2)) == [expected] * 2


def test_tasks_of_a_killed_worker_are_rerun(nodes, cluster):
    worker, expected = nodes.workers[0], find_pairs(Executor())

    def kill_worker(stage_name, done, total):
        if worker in nodes.processes:
            nodes.kill(worker)

    try:
        assert find_pairs(Executor(ProgressReporter(kill_worker), cluster)) == expected
        assert worker not in nodes.processes
    finally:
        nodes.start_workers(1)


@pytest.mark.parametrize("cancelled", [False, True])
def test_suspended_worker_blocks_neither_completion_nor_cancellation(nodes, cluster, observer, cancelled):
    suspended, executor = nodes.workers[0], Executor(cluster=cluster)
    expected = find_pairs(executor)
    psutil.Process(nodes.processes[suspended].pid).suspend()

    def unregister_worker():  # As the scheduler does after its `worker-ttl`.
        observer.sync(observer.scheduler.unregister, address=suspended, stimulus_id="suspended", close=False)

    threading.Timer(0.3, executor.cancellation.cancel if cancelled else unregister_worker).start()
    try:
        with pytest.raises(Cancelled) if cancelled else nullcontext():
            assert find_pairs(executor) == expected
    finally:
        nodes.kill(suspended)
        nodes.start_workers(1)


def test_dask_tls_settings_pass_through(always_distribute, short_timeout, tmp_path):
    certificate, key = map(str, create_self_signed_certificate(tmp_path))
    settings = {"DASK_DISTRIBUTED__COMM__TLS__CA_FILE": certificate}
    for role in ("SCHEDULER", "WORKER", "CLIENT"):
        settings[f"DASK_DISTRIBUTED__COMM__TLS__{role}__CERT"] = certificate
        settings[f"DASK_DISTRIBUTED__COMM__TLS__{role}__KEY"] = key
    with closing(LoopbackCluster(1, settings, "tls")) as nodes:
        with pytest.raises(Unavailable, match="TLS"):
            connect_cluster(nodes.address)
        files = {"ca-file": certificate, "client.cert": certificate, "client.key": key}
        config = {f"distributed.comm.tls.{name}": path for name, path in files.items()}
        with dask.config.set(config), closing(connect_cluster(nodes.address)) as cluster:
            assert find_pairs(Executor(cluster=cluster)) == find_pairs(Executor())


def test_version_mismatch_error_names_the_worker(nodes, cluster, tmp_path):
    (tmp_path / "shapedex-0.0.1.dist-info").mkdir()
    (tmp_path / "shapedex-0.0.1.dist-info/METADATA").write_text("Name: shapedex\nVersion: 0.0.1\n")
    [worker] = nodes.start_workers(1, PYTHONPATH=str(tmp_path))
    try:
        with pytest.raises(Unavailable, match=f"{worker} has shapedex 0.0.1"):
            find_pairs(Executor(cluster=cluster))
    finally:
        nodes.kill(worker)


def test_cluster_recovers_after_losing_workers_and_scheduler(always_distribute, short_timeout):
    with closing(LoopbackCluster(0)) as nodes, closing(connect_cluster(nodes.address)) as cluster:
        with pytest.raises(Unavailable, match="has no running workers"):
            find_pairs(Executor(cluster=cluster))
        [worker] = nodes.start_workers(1)

        def kill_all_nodes(stage_name, done, total):
            for address in list(nodes.processes):
                nodes.kill(address)

        with pytest.raises(Unavailable, match=nodes.address):
            find_pairs(Executor(ProgressReporter(kill_all_nodes), cluster))
        nodes.start_scheduler(int(nodes.address.rpartition(":")[2]))
        assert nodes.start_workers(1) != [worker]
        assert find_pairs(Executor(cluster=cluster)) == find_pairs(Executor())


def test_unreachable_scheduler_error_names_the_address(short_timeout, tmp_path):
    with socket.socket() as closed_socket:
        closed_socket.bind((HOST, 0))
        address = f"tcp://{HOST}:{closed_socket.getsockname()[1]}"
        with pytest.raises(Unavailable, match=f"{address} cannot be reached"):
            shapedex.connect(tmp_path / "store.duckdb", cluster=address)
    shapedex.connect(tmp_path / "store.duckdb").close()


def test_missing_dask_error_names_the_extra(monkeypatch):
    monkeypatch.setattr(connection, "find_spec", lambda name: None)
    with pytest.raises(Unavailable, match=r"\[cluster\]"):
        connect_cluster("")
