"""Killed servers, lost responses and a full disk."""

import itertools
import os
import select
import shutil
import socket
import subprocess
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from PIL import Image, ImageDraw

import shapedex
from shapedex.transports import remote
from shapedex.transports.channel import Channel, Disconnected
from shapedex_proto.common.columns import pack_series
from shapedex_proto.common.wire import Endpoint
from shapedex_proto.v1 import service_pb2 as api
from shapedex_server.service.handlers import HANDLERS
from shapedex_server.store import disk_space
from support.server import TOKEN, ServerProcess, run_server, wait_until

BATCH_SIZE = 50


def count_shapes_by_batch(collection):
    return Counter(int(shape.name) for shape in collection.shapes())


def test_a_kill_loses_no_acknowledged_batch_and_splits_none(store_path, make_series, monkeypatch):
    monkeypatch.setattr(remote, "RETRY_TIMEOUT_SECONDS", 0)
    acknowledged, numbers = [], itertools.count()

    def write_batches(moths, series):
        with pytest.raises(shapedex.Unavailable):
            for number in numbers:
                moths.add_series(series, names=[str(number)] * BATCH_SIZE)
                acknowledged.append(number)

    with ThreadPoolExecutor() as pool, ServerProcess(store_path) as server:
        for _ in range(3):
            with server.connect() as db:
                moths, target_count = db.create_collection("moths", exist_ok=True), len(acknowledged) + 10
                writers = [pool.submit(write_batches, moths, make_series(BATCH_SIZE)) for _ in range(4)]
                wait_until(lambda target_count=target_count: len(acknowledged) > target_count)
                server.kill()
                [writer.result() for writer in writers]
            server.start()
        with server.connect() as db:
            sizes = count_shapes_by_batch(db.collection("moths"))
    assert set(sizes.values()) == {BATCH_SIZE}
    assert sizes.keys() >= set(acknowledged)


def test_calls_survive_a_restart_and_a_resent_batch_is_stored_once(store_path, make_series):
    with ThreadPoolExecutor() as pool, ServerProcess(store_path) as server, server.connect() as db:
        moths, series = db.create_collection("moths"), make_series(BATCH_SIZE)
        request = api.AddRequest(collection="moths", series=pack_series(series), request_id="first")
        [response] = db.transport.exchange("Add", [request])
        server.kill()
        calls = [
            pool.submit(*call)
            for call in [(moths.add_series, make_series(1)), (moths.search, series[0]), (moths.pairs,)]
        ]
        server.start()
        assert list(db.transport.exchange("Add", [request])) == [response]
        added, matches, pairs = (call.result() for call in calls)
        assert (added.added, len(matches), len(pairs), len(moths)) == (1, 10, 10, BATCH_SIZE + 1)


class Proxy:
    """Forwards one TCP connection at a time to `server`, and discards responses while `drops_responses` is set."""

    def __init__(self, server):
        self._server, self._listener = (
            Endpoint.parse(server.url.partition("://")[2]),
            socket.create_server(("127.0.0.1", 0)),
        )
        self.url, self.drops_responses = f"grpc://127.0.0.1:{self._listener.getsockname()[1]}", False
        threading.Thread(target=self._forward_connections, daemon=True).start()

    def disconnect(self):
        self._client_socket.shutdown(socket.SHUT_RDWR)

    def _forward_connections(self):
        while True:
            self._client_socket, self.drops_responses = self._listener.accept()[0], False
            with self._client_socket, suppress(OSError), socket.create_connection(self._server) as server_socket:
                while data := (source := select.select([self._client_socket, server_socket], [], [])[0][0]).recv(
                    1 << 16
                ):
                    if source is not server_socket:
                        server_socket.sendall(data)
                    elif not self.drops_responses:
                        self._client_socket.sendall(data)


def test_a_write_whose_response_is_lost_is_retried_only_if_that_is_safe(store_path, make_series):
    with ThreadPoolExecutor() as pool, run_server(store_path) as server, shapedex.connect(store_path) as direct:
        proxy, observed = Proxy(server), direct.create_collection("moths")

        def call_without_response(call, is_applied):
            proxy.drops_responses = True
            future = pool.submit(call)
            wait_until(is_applied)
            proxy.disconnect()
            return future.result()

        with shapedex.connect(proxy.url, TOKEN) as db:
            moths = db.collection("moths")
            report = call_without_response(lambda: moths.add_series(make_series(9)), lambda: len(observed))
            assert report.added == len(observed) == 9
            assert call_without_response(lambda: moths.delete(report.ids[:4]), lambda: len(observed) == 5) == 4
            with pytest.raises(shapedex.Unavailable):
                call_without_response(lambda: db.delete_collection("moths"), lambda: not direct.collections())


def test_an_interrupted_add_resumes(open_database, tmp_path):
    for index in range(200):
        image = Image.new("L", (64, 64))
        ImageDraw.Draw(image).ellipse((8, 8, 56, 30 + index % 25), 255)
        image.save(tmp_path / f"{index:03}.png")

    def interrupt_add(path):
        if path.stem == "199":
            raise KeyboardInterrupt
        return {}

    with open_database() as db, pytest.raises(KeyboardInterrupt):
        db.create_collection("moths").add(tmp_path, metadata=interrupt_add)
    with open_database() as db:
        report = (moths := db.collection("moths")).add(tmp_path)
        assert 0 < report.skipped < 200
        assert report.skipped + report.added == len(moths) == 200


@pytest.fixture
def small_disk(tmp_path):
    (directory := tmp_path / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", directory]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("only root on Linux can mount a small file system")
    yield directory
    subprocess.run(["umount", "--lazy", directory], check=True)


def fill_disk(directory, free_bytes=0):
    with (filler := directory / "filler").open("wb") as file:
        os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(directory).free - free_bytes)
    return filler


def test_delete_and_compact_free_space_below_the_reserve(small_disk, make_series):
    with shapedex.connect(small_disk / "store.duckdb") as db:
        moths, other = db.create_collection("moths"), db.create_collection("other")
        moths.add_series(make_series(20_000))
        other.add_series(make_series(10))
        fill_disk(small_disk, shutil.disk_usage(small_disk).total // 11)
        with pytest.raises(shapedex.StoreError, match="too full"):
            moths.add_series(make_series(1))
        assert moths.delete(where="id > 100") == 19_900
        db.delete_collection("other")
        db.compact()
        moths.add_series(make_series(1))
    with shapedex.connect(small_disk / "store.duckdb") as db:
        assert len(db.collection("moths")) == 101


def test_a_full_disk_refuses_writes_serves_reads_and_recovers(small_disk, tmp_path, make_series):
    series = make_series(500)
    with ServerProcess(small_disk / "store.duckdb", log=tmp_path / "log") as server, server.connect() as db:
        moths = db.create_collection("moths")
        ids = moths.add_series(series).ids
        filler = fill_disk(small_disk)
        for write in lambda: moths.add_series(series), lambda: moths.delete(ids), lambda: db.backup(tmp_path / "b"):
            with pytest.raises(shapedex.StoreError, match="too full"):
                write()
        with pytest.raises(shapedex.StoreError, match="No space"):
            db.compact()
        for stop in server.process.terminate, server.kill:
            assert moths.search(series[7], where="id > 1")[0].shape.id == ids[7]
            stop()
            server.process.wait()
            server.start()
        filler.unlink()
        moths.add_series(series)
        assert len(moths) == 1000


@pytest.mark.parametrize("free_bytes", [1 << 20, 20 << 20], ids=["in the log", "in a checkpoint"])
def test_a_disk_that_fills_during_a_write_loses_nothing(small_disk, make_series, monkeypatch, free_bytes):
    monkeypatch.setattr(disk_space, "check_free_space", lambda *_, **__: None)
    store_path, acknowledged = small_disk / "store.duckdb", set()
    with shapedex.connect(store_path) as db:
        moths, filler = db.create_collection("moths"), fill_disk(small_disk, free_bytes)
        with pytest.raises(shapedex.StoreError, match="No space"):
            for number in range(100):
                moths.add_series(make_series(500), names=[str(number)] * 500)
                acknowledged.add(number)
        sizes = count_shapes_by_batch(moths)
        assert sizes.keys() >= acknowledged and set(sizes.values()) == {500}
        filler.unlink()
        moths.add_series(make_series(1), names=["-1"])
    with shapedex.connect(store_path) as db:
        assert count_shapes_by_batch(db.collection("moths")) == sizes | Counter([-1])


def test_writes_stop_at_the_reserve(open_database, make_series, monkeypatch):
    """The full-disk check with mocked disk usage, which needs no permission to mount."""
    with open_database() as db:
        moths, usage = db.create_collection("moths"), shutil.disk_usage(".")
        with monkeypatch.context() as patch, pytest.raises(shapedex.StoreError, match="too full"):
            patch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=1 << 20))
            moths.add_series(make_series(3))
        assert moths.add_series(make_series(2)).added == len(moths) == 2


def test_an_interrupted_response_stream_is_retried(tmp_path, monkeypatch):
    handler, attempts = HANDLERS["Pairs"], []

    def fail_first_attempt(*arguments):
        attempts.append(1)
        for response in handler(*arguments):
            yield response
            if len(attempts) == 1:
                raise shapedex.Unavailable("simulated disconnection")

    monkeypatch.setitem(HANDLERS, "Pairs", fail_first_attempt)
    monkeypatch.setattr(Channel, "translate_error", lambda *_: Disconnected("dropped"))
    with run_server(tmp_path / "store.duckdb") as server, shapedex.connect(server.url, TOKEN) as db:
        collection = db.create_collection("moths", length=16)
        collection.add_series(1 + np.random.default_rng(0).random((50, 16)))
        resumed = collection.pairs()
        assert len(attempts) == 2 and len(resumed) == 10 and resumed == collection.pairs()
