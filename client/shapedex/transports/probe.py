"""A health check for containers: `python -m shapedex.transports.probe` fails unless a server serves `SHAPEDEX_DB`."""

import os
import sys
from pathlib import Path

import grpc
from grpc_health.v1.health_pb2 import HealthCheckResponse

from shapedex_proto.common.lock_file import find_lock_owner

_TIMEOUT_SECONDS = 5


def is_served(store: Path) -> bool:
    """Query the loopback endpoint of the server of `store`, which needs no certificate. The store is not opened."""
    if not ((owner := find_lock_owner(store)) and owner.address):
        return False
    with grpc.insecure_channel(owner.address, [("grpc.enable_http_proxy", 0)]) as channel:
        check_health = channel.unary_unary("/grpc.health.v1.Health/Check", bytes, HealthCheckResponse.FromString)
        try:
            return check_health(b"", _TIMEOUT_SECONDS).status == HealthCheckResponse.SERVING
        except grpc.RpcError:
            return False


if __name__ == "__main__":
    sys.exit(not is_served(Path(os.environ["SHAPEDEX_DB"]).resolve()))
