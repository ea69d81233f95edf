"""Options that several commands share, and the connection that `--db` specifies."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from inspect import Parameter
from pathlib import Path
from typing import Any

import click

from shapedex.cli.terminal import progress_display
from shapedex.collection import Collection
from shapedex.database import Database, connect
from shapedex.options import QueryOption, get_query_options
from shapedex.transports.factory import reject_server_address
from shapedex_proto.common.errors import NotFound

type Decorator = Callable[[Any], Any]

DEFAULT_STORE = "shapedex.duckdb"


def is_url(address: str) -> bool:
    return "://" in address


def is_existing_store(address: str) -> bool:
    return is_url(address) or Path(address).expanduser().exists()


@contextmanager
def open_database(address: str, create: bool = False) -> Iterator[Database]:
    """Connect to the file or URL `address`, with progress bars. A missing file is an error unless `create` is set."""
    if not (create or is_existing_store(address)):
        reject_server_address(address)
        raise NotFound(f"there is no store at {address}: specify one with --db, or create one with `shapedex add`")
    try:
        with connect(address, progress=progress_display) as db:
            yield db
    finally:
        progress_display.clear()


def open_collection(address: str, name: str) -> Collection:
    """Return the stored collection `name` at `address`. Its connection is closed when the command ends."""
    return click.get_current_context().with_resource(open_database(address)).collection(name)


def combine_options(*decorators: Decorator) -> Decorator:
    """Return one decorator that applies `decorators`, in the order in which `--help` lists them."""
    return lambda command: reduce(lambda function, decorate: decorate(function), reversed(decorators), command)


def make_choice(*values: str) -> click.Choice[str]:
    return click.Choice(values, case_sensitive=False)


def make_query_options(method: Callable[..., Any]) -> Decorator:
    """Return a decorator that adds a command-line option for each declared option of the query `method`."""
    return combine_options(*map(_make_query_option, get_query_options(method)))


def _make_query_option(option: QueryOption) -> Decorator:
    flag = "-k" if option.name == "k" else f"--{option.name.replace('_', '-')}"
    return click.option(
        f"{flag}/--no-{flag[2:]}" if option.default is True else flag,
        option.name,
        type=make_choice(*option.choices) if option.choices else option.type,
        is_flag=option.type is bool,
        show_default=bool(option.default),
        metavar=option.metavar,
        help=option.help,
        **{"required": True} if option.default is Parameter.empty else {"default": option.default},
    )


def _resolve_address(context: click.Context, _: click.Parameter, value: str | None) -> str:
    """Accept `--db` before or after the command name."""
    group_value = context.parent.params.get("address") if context.parent else None
    return value or group_value or os.environ.get("SHAPEDEX_DB") or DEFAULT_STORE


def _parse_list(_: click.Context, __: click.Parameter, text: str | None) -> list[str]:
    return [item.strip() for item in text.split(",")] if text else []


def parse_numbers(_: click.Context, __: click.Parameter, text: str | None) -> tuple[float, ...] | None:
    try:
        return tuple(map(float, text.replace(",", " ").split())) if text else None
    except ValueError:
        raise click.BadParameter(f"expected comma-separated numbers such as 10,20,300,400, got {text!r}") from None


db_option = click.option(
    "--db",
    "address",
    metavar="FILE|URL",
    callback=_resolve_address,
    help=f"The store's file, or a server's grpc:// or grpcs:// URL. [default: $SHAPEDEX_DB, or {DEFAULT_STORE}]",
)
region_option = click.option(
    "--region", metavar="X,Y,W,H", callback=parse_numbers, help="Segment only this rectangle, in pixels."
)
metadata_options = combine_options(
    click.option("--metadata", type=click.Path(), metavar="FILE.csv", help="A table to join to the files by name."),
    click.option(
        "--folders", metavar="KEY,…", callback=_parse_list, help="Metadata keys for each file's parent directories."
    ),
)
ingest_options = combine_options(
    click.option(
        "--objects", type=make_choice("all", "one", "none"), help="Every figure, the main one, or none. [default: all]"
    ),
    metadata_options,
    click.option("--pixel-size", metavar="LENGTH", help='The side of a pixel, such as "0.042 mm" or "600 dpi".'),
    click.option("--scale-bar", metavar="LENGTH", help='Measure the scale bar of this length, such as "10 mm".'),
)
where_option = click.option("--where", metavar="SQL", help='A filter condition, such as "width > 500".')
