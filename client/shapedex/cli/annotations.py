"""The commands that label, correct and confirm shapes, and that manage annotations."""

import json
import re
from typing import Any

import click

from shapedex.cli.options import combine_options, db_option, open_collection, parse_numbers, where_option
from shapedex.cli.output import OutputOptions, result_options
from shapedex.cli.terminal import print_stdout
from shapedex.collection import Collection
from shapedex.formatting import format_count

_JSON_SCALAR = re.compile(r"true|false|-?(0|[1-9]\d*)(\.\d*[1-9]|\.0)?")  # Codes such as 007 and 2019.10 remain text.

_id_option = click.option("--id", "ids", type=int, multiple=True, help="A shape id. May be repeated.")
_page_option = click.option("--page", type=click.IntRange(1), help="A page of the image's file, from 1.")
_outline_options = combine_options(
    click.option("--outline", metavar='"X,Y X,Y …"', callback=parse_numbers, help="The vertices, in pixels."),
    click.option("--mask", type=click.Path(exists=True, dir_okay=False), help="A mask of the image's size."),
    click.option("--positive-points", metavar='"X,Y …"', callback=parse_numbers, help="Points on the figure."),
    click.option("--negative-points", metavar='"X,Y …"', callback=parse_numbers, help="Points outside the figure."),
    click.option("--box", metavar="X,Y,W,H", callback=parse_numbers, help="The figure's bounding box."),
)


@click.command("label")
@click.argument("name", metavar="COLLECTION")
@click.argument("assignments", metavar="KEY=VALUE…", nargs=-1, required=True)
@_id_option
@where_option
@db_option
def label_shapes(address: str, name: str, assignments: tuple[str, ...], ids: tuple[int, ...], where: str) -> None:
    """Set metadata on shapes.

    A value is a number, true, false or text; quote it as in JSON to force text. KEY= removes a key.
    """
    metadata = dict(map(_parse_assignment, assignments))
    collection = open_collection(address, name)
    print_stdout(
        f"Labelled {format_count(collection.set_metadata(_select_ids(collection, ids, where), metadata), 'shape')}."
    )


@click.command("confirm")
@click.argument("name", metavar="COLLECTION")
@_id_option
@where_option
@db_option
def confirm_shapes(address: str, name: str, ids: tuple[int, ...], where: str) -> None:
    """Accept the outlines of shapes.

    Their confidence becomes 1.
    """
    collection = open_collection(address, name)
    print_stdout(f"Confirmed {format_count(collection.confirm_shapes(_select_ids(collection, ids, where)), 'shape')}.")


@click.command("update-outline")
@click.argument("name", metavar="COLLECTION")
@click.argument("shape_id", metavar="ID", type=int)
@_outline_options
@db_option
def update_outline(address: str, name: str, shape_id: int, **options: Any) -> None:
    """Correct the outline of a shape.

    The shape retains its id and metadata.
    """
    shape = open_collection(address, name).update_outline(shape_id, **_parse_outline_options(options))
    print_stdout(f"Corrected shape {shape.id}, {shape.name}.")


@click.command("add-shape")
@click.argument("name", metavar="COLLECTION")
@click.argument("image", type=click.Path())
@_page_option
@_outline_options
@db_option
def add_shape(address: str, name: str, image: str, page: int | None, **options: Any) -> None:
    """Add a figure that was not traced to a stored image."""
    shape = open_collection(address, name).add_shape(image, page=page or 0, **_parse_outline_options(options))
    print_stdout(f"Added shape {shape.id}, {shape.name}.")


@click.command("scale")
@click.argument("name", metavar="COLLECTION")
@click.argument("images", metavar="IMAGE…", nargs=-1, required=True, type=click.Path())
@click.option(
    "--line", metavar="X,Y,X,Y", callback=parse_numbers, help="Two points, in pixels, that are --length apart."
)
@click.option("--length", help='Such as "10 mm".')
@click.option("--pixel-size", metavar="LENGTH", help='Instead of a line: the side of a pixel, such as "0.042 mm".')
@click.option("--remove", is_flag=True, help="Remove the scale that this command set.")
@_page_option
@db_option
def set_scale(
    address: str, name: str, images: tuple[str, ...], line: Any, remove: bool, page: int | None, **options: Any
) -> None:
    """Set the scale of stored images.

    Their shapes then have a size in millimetres.
    """
    if remove == any([line, *options.values()]) or (line and len(line) != 4):
        raise click.UsageError("specify --line X,Y,X,Y with --length, or --pixel-size, or --remove")
    collection = open_collection(address, name)
    for image in images:
        pixel_size = collection.set_scale(image, line and [line[:2], line[2:]], page=page or 0, **options)
        print_stdout(f"{image}: {f'{pixel_size:.6g} mm per pixel' if pixel_size else 'scale removed'}")


@click.command("revert")
@click.argument("name", metavar="COLLECTION")
@click.argument("images", metavar="[IMAGE]…", nargs=-1, type=click.Path())
@_page_option
@_id_option
@click.option("--keep-outlines", is_flag=True, help="Only restore deleted shapes.")
@db_option
def revert_annotations(
    address: str, name: str, images: tuple[str, ...], page: int | None, ids: tuple[int, ...], keep_outlines: bool
) -> None:
    """Undo deletions and outline edits.

    Select stored files by path, or shapes by id. Metadata is retained.
    """
    if bool(images) == bool(ids):
        raise click.UsageError("specify either images or --id")
    collection = open_collection(address, name)
    selections: list[Any] = [{"image": image, "page": page or 0} for image in images] or [{"shapes": ids}]
    shape_count = sum(collection.revert_annotations(**fields, keep_outlines=keep_outlines) for fields in selections)
    print_stdout(f"Reverted {format_count(shape_count, 'shape')}.")


@click.command("annotations")
@click.argument("name", metavar="COLLECTION")
@click.argument("image", required=False, type=click.Path())
@click.option("--orphaned", is_flag=True, help="List only the orphaned annotations.")
@click.option(
    "--attach", type=(int, int), metavar="ANNOTATION SHAPE", help="Attach an orphan to a shape, by their ids."
)
@click.option("--discard", type=int, multiple=True, metavar="ANNOTATION", help="Delete an orphan. May be repeated.")
@click.option("--discard-all", is_flag=True, help="Delete all orphans.")
@click.option("--restore", type=int, metavar="ANNOTATION", help="On a server, undo a recent --attach or --discard.")
@result_options
def list_annotations(address: str, name: str, image: str | None, output: OutputOptions, **options: Any) -> None:
    """List annotations, or attach or discard orphans.

    The annotations are the labels, corrections and deletions of a collection or an image.
    """
    if sum(map(bool, (image, *options.values()))) > 1:
        raise click.UsageError("IMAGE, --orphaned, --attach, --discard, --discard-all and --restore are exclusive")
    collection = open_collection(address, name)
    if options["attach"]:
        collection.attach_annotation(*options["attach"])
        print_stdout("Attached annotation {} to shape {}.".format(*options["attach"]))
    elif options["restore"]:
        collection.restore_annotation(options["restore"])
        print_stdout(f"Annotation {options['restore']} is an orphan again.")
    elif options["discard"] or options["discard_all"]:
        collection.discard_annotations(orphans := set(options["discard"] or collection.list_orphaned_annotations()))
        print_stdout(f"Discarded {format_count(len(orphans), 'annotation')}.")
    else:
        result = collection.list_orphaned_annotations() if options["orphaned"] else collection.list_annotations(image)
        output.write_result(result)


@click.command("not-duplicates")
@click.argument("name", metavar="COLLECTION")
@click.argument("images", metavar="[IMAGE OTHER_IMAGE]", nargs=-1, type=click.Path())
@click.option("--id", "ids", type=int, multiple=True, help="An image id, instead of a path. May be repeated.")
@click.option("--other", metavar="COLLECTION", help="The collection that contains the second image.")
@click.option("--undo", is_flag=True, help="Remove the mark.")
@result_options
def mark_not_duplicates(address: str, name: str, output: OutputOptions, **options: Any) -> None:
    """Mark two stored images as not duplicates.

    Without images, list the marked pairs.
    """
    images = [*options["images"], *options["ids"]]
    if any(options.values()) and len(images) != 2:
        raise click.UsageError(f"specify two images, by path or --id, got {len(images)}")
    collection = open_collection(address, name)
    if not images:
        output.write_result(collection.list_not_duplicates())
    elif options["undo"]:
        collection.unmark_not_duplicates(*images, other=options["other"])
        print_stdout("Removed the mark.")
    else:
        collection.mark_not_duplicates(*images, other=options["other"])
        print_stdout("Marked the pair as not duplicates.")


def _select_ids(collection: Collection, ids: tuple[int, ...], where: str | None) -> list[int]:
    if not (ids or (where or "").strip()):
        raise click.UsageError("select shapes with --id or --where")
    return [*ids, *(collection.shapes(where).table.ids.tolist() if (where or "").strip() else ())]


def _parse_assignment(text: str) -> tuple[str, Any]:
    key, separator, value = text.partition("=")
    if not (key and separator):
        raise click.UsageError(f"expected KEY=VALUE, such as species=io, got {text!r}")
    if _JSON_SCALAR.fullmatch(value) or re.fullmatch(r'"[^"\\]*"', value):
        return key, json.loads(value, strict=False)
    return key, value or None


def _parse_outline_options(options: dict[str, Any]) -> dict[str, Any]:
    point_lists = {}
    for name in ("outline", "positive_points", "negative_points"):
        if (coordinates := options[name]) and len(coordinates) % 2:
            flag = name.replace("_", "-")
            raise click.UsageError(f"--{flag} must have an x and a y for each point, got {len(coordinates)} numbers")
        point_lists[name] = coordinates and list(zip(coordinates[::2], coordinates[1::2], strict=True))
    return options | point_lists
