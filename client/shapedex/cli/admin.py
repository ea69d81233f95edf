"""Administration commands: `serve`, `backup`, `verify`, `restore` and `compact`."""

import os
from pathlib import Path
from typing import Any

import click

from shapedex.cli.options import Decorator, db_option, is_url, open_database
from shapedex.formatting import format_count
from shapedex_proto.common.errors import InvalidInput
from shapedex_proto.common.lock_file import find_lock_owner
from shapedex_proto.common.wire import DEFAULT_PORT, MAX_REQUEST_BYTES, Endpoint

_INPUT_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_MEBIBYTE = 2**20


def _make_setting(name: str, **attributes: Any) -> Decorator:
    """Return an option that an environment variable also sets, such as SHAPEDEX_TLS_KEY for --tls-key."""
    variable = name.partition("/")[0].removeprefix("--").replace("-", "_").upper()
    return click.option(name, envvar=f"SHAPEDEX_{variable}", show_default=True, **attributes)


@click.command("serve")
@db_option
@_make_setting(
    "--listen", metavar="HOST:PORT", default=f"127.0.0.1:{DEFAULT_PORT}", help="Needs TLS except on loopback."
)
@_make_setting("--tls-cert", type=_INPUT_FILE, help="The server's certificate chain, as PEM.")
@_make_setting("--tls-key", type=_INPUT_FILE, help="The certificate's key, as PEM.")
@_make_setting("--behind-proxy", is_flag=True, help="Allow any address without TLS, because a proxy terminates it.")
@_make_setting("--token-file", type=_INPUT_FILE, help="Named tokens with roles and scopes, as TOML.")
@click.option("--no-auth", is_flag=True, help="Require no token. Allowed on loopback only.")
@_make_setting("--metrics", metavar="[HOST:]PORT", help="Serve Prometheus metrics here; the default host is loopback.")
@_make_setting("--cluster", metavar="ADDRESS", help="A Dask scheduler for large jobs.")
@_make_setting(
    "--max-request",
    type=click.IntRange(1, MAX_REQUEST_BYTES // _MEBIBYTE),
    default=MAX_REQUEST_BYTES // _MEBIBYTE,
    metavar="MIB",
    help="Reject larger messages.",
)
@_make_setting("--max-waiting", type=click.IntRange(0, 1000), default=64, metavar="N", help="Queued calls per type.")
@_make_setting("--drain", type=click.FloatRange(0, 86400), default=20, metavar="SECONDS", help="The shutdown timeout.")
@_make_setting("--warm/--no-warm", default=True, help="Load indexes and kernels at startup, not at first use.")
@_make_setting("--verbose", is_flag=True, help="Log every call.")
@_make_setting("--log-format", type=click.Choice(["text", "json"]), default="text", help="One line for each record.")
def serve_store(
    address: str,
    listen: str,
    metrics: str | None,
    max_request: int,
    drain: float,
    warm: bool,
    verbose: bool,
    log_format: str,
    **config_fields: Any,
) -> None:
    """Serve a store over gRPC until stopped.

    Clients need a token from --token-file or $SHAPEDEX_TOKEN; with neither, one is generated and saved in FILE.token.
    $SHAPEDEX_READ_TOKENS may contain a comma-separated list of read-only tokens. The token and TLS files are reloaded
    when they change, and on SIGHUP. Most options also have an environment variable, such as $SHAPEDEX_TLS_CERT.
    """
    from shapedex_server.rpc.config import Config

    if is_url(address):
        raise InvalidInput(f"--db must be the store's file, not a URL, got {address}; set the address with --listen")
    config = Config(
        listen=Endpoint.parse(listen.removeprefix("grpc://")),
        token=os.environ.get("SHAPEDEX_TOKEN") or None,
        read_tokens=tuple(filter(str.strip, os.environ.get("SHAPEDEX_READ_TOKENS", "").split(","))),
        metrics=Endpoint.parse(metrics) if metrics else None,
        max_request_bytes=max_request * _MEBIBYTE,
        **config_fields,
    )
    from shapedex_server.rpc.lifecycle import run_server  # A slow import, so it follows validation.

    path = Path(address).expanduser().resolve()
    run_server(path, config, drain_seconds=drain, warm_up=warm, verbose=verbose, log_format=log_format)


@click.command("backup")
@click.argument("path", type=click.Path(dir_okay=False))
@click.option("--overwrite", is_flag=True, help="Replace the file if it exists.")
@db_option
def save_backup(path: str, overwrite: bool, address: str) -> None:
    """Save a consistent copy of the store.

    The store may be served and written to at the same time. The copy is an ordinary store: `shapedex verify` checks it,
    and `shapedex restore` restores it.
    """
    with open_database(address) as db:
        byte_count = db.backup(path, overwrite=overwrite).stat().st_size
    click.echo(f"Saved {byte_count / _MEBIBYTE:,.1f} MiB to {path}.")


@click.command("verify")
@click.argument("path", required=False)
@db_option
def verify_store(path: str | None, address: str) -> None:
    """Read and verify the entire store, or the backup PATH.

    It compares each block's checksum and checks that the tables are consistent. A store that no server has open is
    not modified. The exit status is 1 if it is corrupt.
    """
    address = path or address
    contents: Any
    if is_url(address) or find_lock_owner(file_path := Path(address).expanduser().resolve()):
        with open_database(address) as db:
            contents = db.verify()
    else:
        from shapedex_server.store.verification import verify_file

        contents = verify_file(file_path)
    click.echo(f"{address} is intact: {_format_contents(*contents)}.")


@click.command("restore")
@click.argument("backup", type=click.Path(path_type=Path))
@db_option
def restore_store(backup: Path, address: str) -> None:
    """Replace the store with a verified copy of BACKUP.

    Stop the server first. The replaced store and its log are moved to a sibling directory, and none of their ids is
    issued again.
    """
    from shapedex_server.store.restore import restore_backup

    if is_url(address):
        raise InvalidInput(f"--db must be the store's file, not a URL, got {address}; stop the server to restore it")
    result = restore_backup(backup.expanduser().resolve(), Path(address).expanduser().resolve())
    click.echo(f"Restored {_format_contents(*result.contents)} to {address}.")
    if result.replaced_directory:
        click.echo(f"The replaced files are in {result.replaced_directory}.")
    if result.has_clock_ids:
        click.echo("The last ids that were issued are unknown, so new ids are derived from the current time.")


def _format_contents(collection_count: int, image_count: int, shape_count: int) -> str:
    shapes, images = format_count(shape_count, "shape"), format_count(image_count, "image")
    return f"{shapes} and {images} in {format_count(collection_count, 'collection')}"


@click.command("compact")
@db_option
def compact_store(address: str) -> None:
    """Reclaim the disk space of deleted shapes and images."""
    with open_database(address) as db:
        old_size, new_size = db.compact()
    click.echo(f"The store's size changed from {old_size / _MEBIBYTE:,.1f} MiB to {new_size / _MEBIBYTE:,.1f} MiB.")
