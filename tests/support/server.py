"""Real servers for tests, on loopback ports that the system assigns."""

import os
import re
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager

import pytest

import shapedex
from shapedex_proto.common.wire import Endpoint

TOKEN, READ_TOKEN = "a-token-that-writes", "a-token-that-reads"
COMMAND = [sys.executable, "-m", "shapedex.cli"]

embedded_only = pytest.mark.parametrize("transport_name", ["embedded"])
"""Marks a test of behaviour that the transport does not affect, so that it runs once."""


@contextmanager
def run_server(path, **settings):
    """Run a server in this process."""
    from shapedex_server.rpc.config import Config
    from shapedex_server.rpc.server import Server

    server = Server(path, Config(Endpoint("127.0.0.1", 0), TOKEN, **settings))
    try:
        yield server
    finally:
        server.stop()


def make_environment(**variables):
    """Return this process's environment with `variables` as its only shapedex settings, and no model fallback."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("SHAPEDEX_")}
    return inherited | {"SHAPEDEX_MODEL_FALLBACK": "off"} | variables


def wait_until(condition, timeout=120):
    """Return the condition's first true value. `timeout`, in seconds, only bounds a failing test."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {timeout} s"
        time.sleep(0.02)
    return value


class ServerProcess:
    """`shapedex serve` in a subprocess."""

    def __init__(self, path, *options, log=None, tokens=True):
        self.path, self._options, self._log = path, options, log or path.with_suffix(".log")
        self._variables = {"SHAPEDEX_TOKEN": TOKEN, "SHAPEDEX_READ_TOKENS": READ_TOKEN} if tokens else {}
        self.address = "127.0.0.1:0"

    def start(self):
        """Start the server, or restart it on the same port."""
        command = [*COMMAND, "serve", "--db", self.path, "--listen", self.address, "--no-warm", *self._options]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=make_environment(**self._variables))
        try:
            self.url = self.wait_for_log(r'serving .* at ([^\s"]+)')[1]
        except BaseException:
            self.kill()
            raise
        self.address = self.url.partition("://")[2]
        return self

    @property
    def log(self):
        return self._log.read_text()

    def wait_for_log(self, pattern):
        wait_until(lambda: re.search(pattern, self.log) or self.process.poll() is not None)
        match = re.search(pattern, self.log)
        assert match, self.log
        return match

    def connect(self, token=TOKEN, **options):
        return shapedex.connect(self.url, token, **options)

    def read_metrics(self):
        """Return the value of each series, for a server started with `--metrics 0`."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(self.wait_for_log(r'metrics are at ([^\s"]+)')[1]) as page:
            lines = [line.rpartition(" ") for line in page.read().decode().splitlines() if not line.startswith("#")]
        return {name: float(value) for name, _, value in lines}

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()
