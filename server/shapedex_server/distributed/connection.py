"""The entry point of this package. Dask is an optional extra, so it is imported only on connecting."""

from importlib.util import find_spec

from shapedex_proto.common.errors import Unavailable
from shapedex_server.runtime.execution import Cluster


def connect_cluster(address: str) -> Cluster:
    """Connect to the Dask scheduler at `address`, such as `tcp://host:8786`. TLS is set in Dask's configuration."""
    if not find_spec("distributed"):
        raise Unavailable("`cluster` requires the cluster extra: run pip install '.[cluster]' in shapedex's repository")
    from shapedex_server.distributed.workers import DaskCluster

    return DaskCluster(address)
