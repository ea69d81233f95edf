"""A pytest plugin for `tests/run_under_wine.sh`.

Wine 8 completes a send that exceeds the socket's buffer only partially, unlike Windows, and gRPC then aborts the
process. Without bandwidth probing, HTTP/2's flow control window remains smaller than that buffer.
"""

from shapedex.transports.channel import _CHANNEL_OPTIONS
from shapedex_server.rpc.server import _GRPC_OPTIONS


def pytest_configure():
    _CHANNEL_OPTIONS["grpc.http2.bdp_probe"] = _GRPC_OPTIONS["grpc.http2.bdp_probe"] = 0
