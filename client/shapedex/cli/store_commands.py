"""Commands that inspect a store, export from it and delete from it."""

import json
import sys
from pathlib import Path
from typing import Any

import click

from shapedex.atomic_write import write_atomically
from shapedex.cli.collection_arguments import SHAPE_SETTINGS, TRACING_SETTINGS, open_collections
from shapedex.cli.options import db_option, ingest_options, make_choice, open_database, where_option
from shapedex.cli.output import OutputOptions, make_output_options, output_option, result_options
from shapedex.cli.terminal import print_stderr, print_stdout
from shapedex.export import write_table
from shapedex.formatting import format_count
from shapedex_proto.common.errors import InvalidInput, NotFound

_QUERY_NAMES = ("pairs", "motifs", "discords", "duplicates")


@click.command("info")
@click.argument("collection", required=False)
@click.option("--files", is_flag=True, help="List the collection's files instead of its shapes.")
@where_option
@result_options
def list_contents(address: str, collection: str | None, where: str | None, files: bool, output: OutputOptions) -> None:
    """List the collections, or the shapes in COLLECTION."""
    if (files or not collection) and (where or output.export_path or output.report_path):
        raise click.UsageError("--where, --output and --report require a COLLECTION, and cannot be used with --files")
    if collection:
        with open_collections(address, [collection], {}) as [source]:
            if files:
                rows = [
                    [page.image, page.page, page.width, page.height, len(page.shape_ids)] for page in source.images()
                ]
                output.print_rows(["image", "page", "width", "height", "shapes"], rows)
            else:
                output.write_result(source.shapes(where))
        return
    if files:
        raise click.UsageError("--files requires a COLLECTION")
    settings = (*SHAPE_SETTINGS, *TRACING_SETTINGS)
    with open_database(address) as db:
        rows = [
            [source.name, len(source), source.image_count, *(getattr(source, key) for key in settings)]
            for source in db.collections()
        ]
    output.print_rows(["collection", "shapes", "images", *settings], rows)
    if not rows:
        print_stderr("The store has no collections.")


@click.command("sql")
@click.argument("statement")
@click.option("-p", "--parameter", "parameters", multiple=True, help="The value of the next `?`: JSON, or else text.")
@click.option("--max-rows", type=int, help="A larger result is an error. [default: 1000000]")
@click.option("--timeout", type=float, metavar="SECONDS", help="A longer query is an error. [default: 30]")
@make_output_options(output_option)
def run_sql(address: str, statement: str, parameters: tuple[str, ...], output: OutputOptions, **options: Any) -> None:
    """Run a read-only SQL statement. If STATEMENT is `-`, read it from stdin."""
    with open_database(address) as db:
        values = list(map(_parse_json_or_text, parameters))
        result = db.sql(sys.stdin.read() if statement == "-" else statement, values, **options)
    if output.export_path:
        write_table(output.export_path, result)
    else:
        output.print_rows(result.columns, result)
    if output.export_path or not len(result):
        print_stderr(format_count(len(result), "row"))


def _parse_json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


@click.command("export")
@click.argument("collection")
@click.argument("file", type=click.Path(dir_okay=False))
@click.option(
    "--what",
    "content",
    type=make_choice("outlines", "series", "words", *_QUERY_NAMES, "newick"),
    help="[default: all that the file format supports]",
)
@where_option
@click.option("-k", "k", type=int, help="For a query result: the maximum row count.")
@click.option("--threshold", type=float, help="For a query result; for Newick, the γ at which trees stop merging.")
@ingest_options
@db_option
def export_collection(
    address: str, collection: str, file: str, content: Any, where: str | None, **options: Any
) -> None:
    """Write shapes or query results to a file.

    Shapes are written as .parquet (all data), .csv, .tps or .geojson, and can be added again. Query results are written
    as .parquet, .csv or .json, as with a query's --output.
    """
    output = OutputOptions(export_path=file)
    if content not in (*_QUERY_NAMES, "newick") and (options["k"], options["threshold"]) != (None, None):
        raise click.UsageError("-k and --threshold apply to query results; select shapes with --where")
    with open_collections(address, [collection], options) as [source]:
        if content in _QUERY_NAMES:
            output.write_result(getattr(source, content)(where=where, **options))
        elif content == "newick":
            if not (trees := source.newick(options["threshold"])).strip():
                raise NotFound(
                    f"{collection} has no images with signatures to build a tree from: {file} was not written"
                )
            write_atomically(Path(file), trees.encode())
        else:
            print_stdout(f"{format_count(source.export(file, content, where), 'shape')} written to {file}")


@click.command("delete")
@click.argument("collection")
@click.option("--id", "ids", type=int, multiple=True, help="A shape id. May be repeated.")
@where_option
@click.option("--image", "images", multiple=True, metavar="PATH", help="An added file or directory. May be repeated.")
@click.option("--all", "delete_all", is_flag=True, help="Delete the entire collection.")
@click.option("-y", "--yes", is_flag=True, help="In a terminal, skip the confirmation for --where and --all.")
@db_option
def delete_shapes(
    address: str, collection: str, ids: tuple[int, ...], delete_all: bool, yes: bool, **options: Any
) -> None:
    """Remove shapes, images or a collection from the store. The original files are never modified."""
    if delete_all == bool(ids or any(options.values())):
        raise click.UsageError("specify either --all, or at least one of --id, --where and --image")
    with open_database(address) as db:
        target = db.collection(collection)
        shape_count, image_count = len(target), target.image_count
        selected_count = None
        if (delete_all or options["where"]) and sys.stdin.isatty() and not yes:
            selected_count = shape_count if delete_all else target.delete(ids, **options, dry_run=True)
            click.confirm(f"Delete {selected_count:,} of {format_count(shape_count, 'shape')}?", abort=True, err=True)
        if delete_all:
            if len(target) != shape_count and selected_count is not None:
                raise InvalidInput(f"{collection} changed after the prompt: nothing was deleted")
            db.delete_collection(collection)
            print_stdout(f"Deleted the collection {collection}, with {format_count(shape_count, 'shape')}.")
            return
        deleted_shape_count = target.delete(ids, **options, expected_count=selected_count)
        deleted_image_count = image_count - target.image_count
        if not (deleted_shape_count or deleted_image_count or options["where"]):
            raise NotFound(
                f"nothing was deleted: `shapedex info {collection}` lists its ids, and with --files its paths"
            )
        image_summary = f" and {format_count(deleted_image_count, 'image')}" if deleted_image_count else ""
        print_stdout(f"Deleted {format_count(deleted_shape_count, 'shape')}{image_summary}.")
        if deleted_shape_count and not deleted_image_count and target.image_count:
            print_stderr("A deleted shape remains deleted when its file is added again. `shapedex revert` restores it.")
