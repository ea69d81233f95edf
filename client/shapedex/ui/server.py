"""Serving the UI on a loopback port."""

import secrets
import socket
import threading
from contextlib import suppress
from typing import Self

import uvicorn

from shapedex.ui.app import create_app
from shapedex.ui.session import Session
from shapedex_proto.common.errors import InvalidInput

DEFAULT_PORT = 8642

_HOST = "127.0.0.1"
_SHUTDOWN_TIMEOUT_SECONDS = 2


class UiServer:
    """A context manager that serves `session` from a thread.

    Args:
        session: The store and the settings.
        port: 0 for any free port, or None for `DEFAULT_PORT` if that is free.
    """

    def __init__(self, session: Session, port: int | None = None) -> None:
        self.session, self.token, launch_code = session, secrets.token_hex(24), secrets.token_hex(24)
        listener = _open_listener(port)
        self.origin = f"http://{_HOST}:{listener.getsockname()[1]}"
        self.url = f"{self.origin}/?token={self.token}"
        self.launch_url = f"{self.origin}/launch/{launch_code}"
        """A single-use address for the browser's command line, which other users of the machine can read."""
        config = uvicorn.Config(
            create_app(session, self.token, launch_code),
            log_config=None,
            access_log=False,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=[[listener]], name="shapedex-ui", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def wait_until_stopped(self) -> None:
        """Block until the server stops. The timeout lets Windows deliver a KeyboardInterrupt."""
        while self._thread.is_alive():
            self._thread.join(timeout=0.5)

    def __exit__(self, *_: object) -> None:
        self._server.should_exit = True
        if job := self.session.job:
            job.cancel()
            job.join()
        self._thread.join()


def _open_listener(port: int | None) -> socket.socket:
    if port is None:
        with suppress(InvalidInput):
            return _open_listener(DEFAULT_PORT)
    try:
        listener = socket.create_server((_HOST, port or 0))
    except OSError as error:
        raise InvalidInput(f"cannot listen on port {port}: {error.strerror}") from None
    # Connections inherit this option. Without it, each small response would wait 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
