"""Selecting the transport for an address. Only the embedded transport imports Numba and DuckDB."""

import math
import os
import re
from functools import partial
from numbers import Real
from pathlib import Path

from shapedex.files import PathLike
from shapedex.transports import Target, Transport
from shapedex_proto.common.errors import InvalidInput
from shapedex_proto.common.lock_file import find_lock_owner
from shapedex_proto.common.wire import Endpoint


def open_transport(
    address: PathLike, token: str | None, timeout: float | None, ca_file: PathLike | None, cluster: str | None
) -> Transport:
    """Open the transport for `address`. The parameters are those of `shapedex.connect`."""
    if not isinstance(address, str | os.PathLike) or str(address).strip() in ("", ":memory:"):
        raise InvalidInput(f"`address` must be a file path or a grpc:// or grpcs:// URL, got {address!r}")
    if timeout is not None and not (isinstance(timeout, Real) and 0 < timeout < math.inf):
        raise InvalidInput(f"`timeout` must be a positive number of seconds, got {timeout!r}")
    if isinstance(address, str) and "://" in address:
        target = parse_target(address.strip(), token, ca_file)
        address, locate_server = f"{'grpcs' if target.tls else 'grpc'}://{target.endpoint}", None
    else:
        reject_server_address(address)
        if (address := Path(address).expanduser().resolve()).is_dir():
            raise InvalidInput(
                f"{address} is a directory: `address` must be a file, such as {address / 'shapes.duckdb'}"
            )
        locate_server = partial(_locate_server, address, token)
        if not (local_target := locate_server()):
            from shapedex.transports.embedded import EmbeddedTransport

            return EmbeddedTransport(address, timeout, cluster)
        target = local_target
    if cluster:
        raise InvalidInput(
            f"`cluster` cannot be set for the server of {address}: use `shapedex serve --cluster ADDRESS`"
        )
    from shapedex.transports.remote import RemoteTransport

    return RemoteTransport(str(address), target, timeout, locate_server)


def reject_server_address(path: PathLike) -> None:
    """Raise if `path` has the form HOST:PORT, which would otherwise create a file with that name."""
    if re.fullmatch(r"([\w.-]{2,}|\[[\da-f:]+\]):\d+", str(path)) and not Path(path).exists():
        raise InvalidInput(f"{path} has the form of a server address: use grpc://{path}")


def parse_target(url: str, token: str | None, ca_file: PathLike | None) -> Target:
    """Parse a server's `url`. Raise if `token` would be sent unencrypted to another host."""
    scheme, _, authority = url.partition("://")
    if (scheme := scheme.lower()) not in ("grpc", "grpcs", "grpc+insecure"):
        raise InvalidInput(f"a server's URL must start with grpc:// or grpcs://, got {scheme}://")
    endpoint, token = Endpoint.parse(authority), os.environ.get("SHAPEDEX_TOKEN") if token is None else token
    if scheme == "grpcs":
        return Target(endpoint, token, True, ca_file or os.environ.get("SHAPEDEX_CA_FILE"))
    if ca_file:
        raise InvalidInput(f"`ca_file` requires a grpcs:// URL, got {scheme}://")
    if token and scheme == "grpc" and not endpoint.is_loopback:
        raise InvalidInput(
            f"the token would be sent to {endpoint} in clear text: use grpcs://, "
            "or grpc+insecure:// on a trusted network"
        )
    return Target(endpoint, token)


def _locate_server(path: Path, token: str | None) -> Target | None:
    """Return the local server that has the store at `path` open, if any."""
    owner = find_lock_owner(path)
    if owner and owner.address and (endpoint := Endpoint.parse(owner.address)).is_loopback:
        return Target(endpoint, token or owner.token)
    return None
