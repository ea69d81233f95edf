"""A Dask scheduler and single-threaded worker processes on loopback. Run as a script, this module is one node."""

import asyncio
import os
import socket
import subprocess
import sys
import tempfile
import threading
from unittest import mock

import distributed

HOST = "127.0.0.1"


def restrict_route_lookups():
    """Return a patch for Dask's address lookup, which connects a UDP socket to a host, by default a public one."""
    connect_socket = socket.socket.connect

    def connect_or_bind(sock, address):
        if sock.type != socket.SOCK_DGRAM:
            return connect_socket(sock, address)
        assert address[0] == HOST, f"Dask looked for a route to {address[0]}"
        return sock.bind((HOST, 0))

    return mock.patch.object(socket.socket, "connect", connect_or_bind)


class LoopbackCluster:
    def __init__(self, worker_count=2, environment=None, protocol="tcp"):
        self._directory = tempfile.TemporaryDirectory()
        self._environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "DASK_TEMPORARY_DIRECTORY": self._directory.name}
        self._environment |= environment or {}
        self.processes = {}
        self.address = self.start_scheduler(0, protocol)
        self.start_workers(worker_count)

    def start_scheduler(self, port, protocol="tcp"):
        return self._wait_for_address(self._start_node(["scheduler", protocol, str(port)], {}))

    def start_workers(self, worker_count, **environment):
        processes = [self._start_node(["worker", self.address], environment) for _ in range(worker_count)]
        return [self._wait_for_address(process) for process in processes]

    @property
    def workers(self):
        return [address for address in self.processes if address != self.address]

    def kill(self, address):
        with self.processes.pop(address) as process:
            process.kill()

    def close(self):
        for address in reversed(list(self.processes)):
            self.kill(address)
        self._directory.cleanup()

    def _start_node(self, arguments, environment):
        command, pipe = [sys.executable, __file__, *arguments], subprocess.PIPE
        return subprocess.Popen(command, env=self._environment | environment, stdin=pipe, stdout=pipe, text=True)

    def _wait_for_address(self, process):
        address = process.stdout.readline().strip()
        assert address, "a Dask process did not start"
        self.processes[address] = process
        return address


async def _serve_node(role, target, port=0):
    options = {"host": HOST, "dashboard": False, "dashboard_address": f"{HOST}:0"}
    if role == "scheduler":
        node = distributed.Scheduler(protocol=target, port=int(port), **options)
    else:
        node = distributed.Worker(target, nthreads=1, **options)
    async with node:
        print(node.address, flush=True)
        await node.finished()


def _exit_with_parent():
    os.read(0, 1)
    os._exit(0)


if __name__ == "__main__":
    import logging

    logging.getLogger("distributed").setLevel(logging.ERROR)
    restrict_route_lookups().start()
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    asyncio.run(_serve_node(*sys.argv[1:]))
