"""The `add` command."""

import sys
from pathlib import Path
from typing import Any

import click

from shapedex.cli.collection_arguments import (
    SHAPE_SETTINGS,
    TRACING_SETTINGS,
    add_to_new_collection,
    print_add_failures,
)
from shapedex.cli.options import ingest_options, make_choice, open_database, region_option
from shapedex.cli.output import OutputOptions, make_output_options, report_option
from shapedex.cli.terminal import print_stderr, print_stdout, quote_arguments
from shapedex.database import Database
from shapedex.files import find_files, to_absolute_path
from shapedex.formatting import format_count, format_list
from shapedex.results.add_report import AddReport
from shapedex_proto.common.errors import NotFound

_REPORT_FIELDS = ("added", "skipped", "moved", "replaced", "missing", "dropped")


@click.command("add")
@click.argument("collection")
@click.argument("paths", nargs=-1)
@ingest_options
@click.option(
    "--masks", type=click.Path(exists=True), help="A directory of masks or label images, named as the images."
)
@click.option("--examples", metavar="COLLECTION", help="Find figures like the shapes of this collection.")
@region_option
@click.option("--min-size", type=float, metavar="PIXELS", help="Drop figures smaller than this.")
@click.option("--y-axis", type=make_choice("up", "down"), help="The direction of y in files that do not state it.")
@click.option("--list-ignored", is_flag=True, help="List every file that is not added from a directory, and why.")
@click.option("--source", help="Distinguishes these paths from equal ones on other machines. [default: the host name]")
@click.option("--prune", is_flag=True, help="Remove the stored files that are no longer in these directories.")
@click.option("--length", type=int, help="For a new collection: the series length. [default: 256]")
@click.option("--normalize", type=make_choice("mean", "zscore"), help="For a new collection. [default: detected]")
@click.option("--word-length", type=int, help="For a new collection: the SAX word length. [default: 20]")
@click.option("--alphabet", type=int, help="For a new collection: the SAX alphabet size. [default: 4]")
@make_output_options(report_option)
def add_files(address: str, collection: str, paths: tuple[str, ...], output: OutputOptions, **options: Any) -> None:
    """Add files or directories to a collection.

    The collection is created if necessary and, given only a directory, is named after it. Unchanged files are skipped,
    so an interrupted add resumes after its last stored batch. The exit status is 1 if any file could not be added.
    """
    if not paths:
        collection, paths = to_absolute_path(collection).name, (collection,)
    elif Path(collection).is_file() or Path(collection).name != collection:
        raise click.UsageError(f"{collection} is a path: name the collection first, as in `shapedex add NAME PATH…`")
    is_ignored_listed, ignored_names = options.pop("list_ignored"), list[str]()
    if not find_files(paths[0] if len(paths) == 1 else paths, lambda path, _: ignored_names.append(path.name)):
        ignored_text = f"; ignored {format_list(ignored_names)}" if ignored_names else ""
        raise NotFound(f"there is no image or outline file in {', '.join(paths)}{ignored_text}")
    with open_database(address, create=True) as db:
        if options["examples"] is not None:
            options["examples"] = db.collection(options["examples"]).shapes()
        report = _add_to_collection(db, collection, paths, options)
        _print_file_changes(report, options["prune"])
        _print_ignored_files(report, is_ignored_listed)
        _print_summary(report, output)
        output.write_report(report)
    sys.exit(1 if report.failed else 0)


def _add_to_collection(db: Database, name: str, paths: tuple[str, ...], options: dict[str, Any]) -> AddReport:
    settings = {key: options.pop(key) for key in SHAPE_SETTINGS}
    inputs = paths[0] if len(paths) == 1 else paths
    if name in {collection.name for collection in db.collections()}:
        collection = db.create_collection(name, **settings, exist_ok=True)
        for key in TRACING_SETTINGS:
            if options[key] is None and (stored_value := getattr(collection, key)) not in (None, "all"):
                print_stderr(f"Using --{key.replace('_', '-')} {stored_value}, as when {name} was created.")
        return collection.add(inputs, **options)
    settings |= {key: options[key] for key in TRACING_SETTINGS}
    report = add_to_new_collection(db, name, settings, inputs, **options)
    print_stderr(f"Created the collection {name}.")
    if Path(name).is_dir() and not any(to_absolute_path(path).is_relative_to(to_absolute_path(name)) for path in paths):
        print_stderr("The directory of that name was not added.")
    return report


def _print_file_changes(report: AddReport, is_pruned: bool) -> None:
    print_add_failures(report)
    for reason in dict.fromkeys(report.replacements.values()):
        names = sorted(Path(path).name for path, path_reason in report.replacements.items() if path_reason == reason)
        print_stderr(f"Traced again, because {reason}: {format_list(names)}")
    if report.missing:
        outcome = "Missing files, removed" if is_pruned else "Missing files, retained (--prune removes them)"
        print_stderr(f"{outcome}: {format_list(report.missing)}")
    name = quote_arguments(report.origin.collection.name)
    if report.rejected:
        print_stderr(
            f"Excluded {format_count(report.rejected, 'deleted figure')}. `shapedex annotations {name}` lists "
            f"deletions, and `shapedex revert {name} IMAGE --keep-outlines` restores them."
        )
    if orphan_count := len(report.orphaned_annotations):
        print_stderr(
            f"Orphaned {format_count(orphan_count, 'annotation')}, whose figures were not found. "
            f"`shapedex annotations {name} --orphaned` lists them."
        )


def _print_ignored_files(report: AddReport, is_listed: bool) -> None:
    if is_listed:
        for path, reason in report.ignored:
            print_stderr(f"Ignored {path}: {reason}")
    elif names := [Path(path).name for path, _ in report.ignored]:
        print_stderr(f"Ignored {format_list(names)} (--list-ignored shows the reasons)")


def _print_summary(report: AddReport, output: OutputOptions) -> None:
    collection = report.origin.collection
    if output.format != "table":
        values = [getattr(report, field) for field in _REPORT_FIELDS]
        failures = [failure._asdict() for failure in report.failed]
        ignored = [file._asdict() for file in report.ignored]
        row = [collection.name, *values, failures, ignored, report.notes]
        output.print_rows(["collection", *_REPORT_FIELDS, "failed", "ignored", "notes"], [row])
        return
    file_counts = {
        "unchanged": report.skipped,
        "moved": report.moved,
        "replaced": report.replaced,
        "given new metadata": report.relabelled,
        "ignored": len(report.ignored),
        "failed": len(report.failed),
    }
    has_only_images = report.new_image_ids and not report.added
    added_count = (
        format_count(len(report.new_image_ids), "image") if has_only_images else format_count(report.added, "shape")
    )
    changes = [f"{added_count} added"]
    changes += [f"{format_count(count, 'file')} {status}" for status, count in file_counts.items() if count]
    totals = f"{format_count(len(collection), 'shape')} from {format_count(collection.image_count, 'image')}"
    print_stdout(f"{collection.name}: {', '.join(changes)}. It now contains {totals}.")
    if reasons := [f"{reason} ({count:,})" for reason, count in report.dropped.most_common()]:
        print_stdout(f"Dropped components: {', '.join(reasons)}.")
