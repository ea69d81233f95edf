"""The query commands. COLLECTION is a stored collection, or a directory or file to index temporarily."""

import os
from collections.abc import Callable
from typing import Any

import click

from shapedex.cli.collection_arguments import open_collections
from shapedex.cli.options import Decorator, ingest_options, is_url, make_query_options, metadata_options, region_option
from shapedex.cli.output import OutputOptions, result_options
from shapedex.cli.terminal import print_stderr
from shapedex.collection import Collection
from shapedex.formatting import format_count, format_list
from shapedex.shape import Shape
from shapedex_proto.common.errors import InvalidInput, NotFound


def make_command(
    name: str,
    method: Callable[..., Any],
    description: str,
    output_options: Decorator = result_options,
    query_options: Decorator | None = None,
) -> click.Command:
    """Return the command `name`, which calls a collection's `method` with `query_options` or its declared options."""

    @click.command(name, help=description)
    @click.argument("collection")
    @(query_options or make_query_options(method))
    @ingest_options
    @output_options
    def run_query(address: str, collection: str, output: OutputOptions, **options: Any) -> None:
        with open_collections(address, [collection], options) as [shapes]:
            output.write_result(method(shapes, **options))

    return run_query


def resolve_query(collection: Collection, query: str | None, shape_id: int | None) -> str | Shape:
    """Return `query` if it is a path, or else the stored shape with the name `query` or the id `shape_id`."""
    if query and os.path.exists(query):  # noqa: PTH110
        return query
    shapes = collection.shapes(f"id = {shape_id}" if query is None else f"name = '{query.replace("'", "''")}'")
    if len(shapes) > 1:
        shape_ids = format_list([str(shape.id) for shape in shapes])
        raise InvalidInput(f"{len(shapes):,} shapes are named {query}: select one with --id {shape_ids}")
    if not shapes:
        raise NotFound(f"there is no {'shape' if query is None else 'file or stored shape'} {query or shape_id}")
    return shapes[0]


@click.command("search")
@click.argument("collection")
@click.argument("query", required=False)
@click.option("--id", "shape_id", type=int, help="Use a stored shape as the query.")
@click.option("--mask", type=click.Path(), help="A mask that selects the figure in QUERY.")
@region_option
@make_query_options(Collection.search)
@ingest_options
@result_options
def search_shapes(
    address: str, collection: str, query: str | None, shape_id: int | None, output: OutputOptions, **options: Any
) -> None:
    """Find the shapes most similar to QUERY.

    QUERY is an image, whose main figure is traced, a file with one outline or series, or a stored shape's name.
    """
    if (query is None) == (shape_id is None):
        raise click.UsageError("specify exactly one of QUERY and --id")
    if query and os.path.isdir(query):  # noqa: PTH112
        raise click.UsageError(f"{query} is a directory: to query every file, use `join {query} {collection} --each 1`")
    with open_collections(address, [collection], options) as [shapes]:
        output.write_result(shapes.search(resolve_query(shapes, query, shape_id), **options))


pairs_command = make_command("pairs", Collection.pairs, "Find the most similar pairs of shapes.")
motifs_command = make_command(
    "motifs",
    Collection.motifs,
    "Find the shapes that recur.\n\nWithout --threshold, one is estimated from the data and printed.",
)


@click.command("join")
@click.argument("collection")
@click.argument("other")
@make_query_options(Collection.join)
@ingest_options
@result_options
def join_collections(address: str, collection: str, other: str, output: OutputOptions, **options: Any) -> None:
    """Find the shapes that two collections share."""
    with open_collections(address, [collection, other], options) as [left, right]:
        output.write_result(left.join(right, **options))


discords_command = make_command(
    "discords",
    Collection.discords,
    "Find the shapes farthest from their nearest neighbour.\n\n"
    "Here --threshold is the minimum distance to the nearest neighbour.",
)


@click.command("similar")
@click.argument("collection")
@click.argument("image", required=False)
@click.option("--id", "image_id", type=int, help="Use a stored image as the query.")
@make_query_options(Collection.similar_images)
@ingest_options
@result_options
def find_similar_images(
    address: str, collection: str, image: str | None, image_id: int | None, output: OutputOptions, **options: Any
) -> None:
    """Find the images most similar to IMAGE.

    If IMAGE is a figure that was cropped from a plate, this finds the plate.
    """
    if (image is None) == (image_id is None):
        raise click.UsageError("specify exactly one of IMAGE and --id")
    with open_collections(address, [collection], options, needs_shapes=options["method"] == "copy") as [images]:
        result = images.similar_images(image_id if image is None else image, **options)
        output.write_result(result)
    if result.blank:
        print_stderr(f"{image or f'Image {image_id}'} is blank or nearly uniform.")


@click.command("duplicates")
@click.argument("collection")
@click.argument("other", required=False)
@make_query_options(Collection.duplicates)
@metadata_options
@result_options
def find_duplicates(address: str, collection: str, other: str | None, output: OutputOptions, **options: Any) -> None:
    """Group the copies of each image, including edited copies.

    Given OTHER, find the copies in OTHER of the images in COLLECTION.
    """
    names = [collection, other] if other else [collection]
    with open_collections(address, names, options, needs_shapes=False) as collections:
        result = collections[0].duplicates(collections[1] if other else None, **options)
        output.write_result(result)
    if blank_paths := [match.image for match in result.blank]:
        print_stderr(f"{format_count(len(blank_paths), 'blank image')} excluded: {format_list(blank_paths)}")
    missing_paths = [path for group in result for path in group.images if not os.path.lexists(path)]
    if missing_paths and not is_url(address):
        print_stderr(f"Before you delete any copy: these paths no longer exist here: {format_list(missing_paths)}")
