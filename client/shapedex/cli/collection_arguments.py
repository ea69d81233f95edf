"""Resolves a COLLECTION argument to a stored collection, or to a temporary one that contains the files at that path."""

import glob
import shutil
import signal
import tempfile
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from shapedex.cli.options import is_existing_store, is_url, open_database
from shapedex.cli.terminal import print_stderr
from shapedex.collection import Collection
from shapedex.database import Database
from shapedex.formatting import format_count, format_list
from shapedex.results.add_report import AddReport
from shapedex_proto.common.errors import Error, InvalidInput, NotFound
from shapedex_proto.common.lock_file import find_lock_owner

SHAPE_SETTINGS = ("length", "normalize", "word_length", "alphabet")
TRACING_SETTINGS = ("objects", "region", "min_size", "y_axis")
_INGEST_OPTIONS = ("objects", "metadata", "folders", "pixel_size", "scale_bar")
_MAX_LISTED_FAILURES = 20
_TEMPORARY_PREFIX, _TEMPORARY_STORE_NAME = "shapedex-scratch-", "scratch.duckdb"
_STALE_SECONDS = 60  # A new temporary store is locked well within this time.
_TERMINATION_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP", "SIGBREAK")]


@contextmanager
def open_collections(
    address: str, names: Sequence[str], options: dict[str, Any], needs_shapes: bool = True
) -> Iterator[list[Collection]]:
    """Yield a collection for each of `names`.

    Files are added to a temporary store. If a server or a stored collection is involved, they are added to a temporary
    collection in that store instead.

    Args:
        address: The value of `--db`.
        names: Collection names, paths or glob patterns.
        options: The command's options. Those that control how files are read are removed.
        needs_shapes: Whether to segment the files, or only to compute their image descriptors.
    """
    add_options = {key: value for key in _INGEST_OPTIONS if (value := options.pop(key, None))}
    with ExitStack() as stack:
        for signal_number in _TERMINATION_SIGNALS:  # Handle them like SIGINT, so that temporary data is removed.
            if signal.getsignal(signal_number) == signal.SIG_DFL:
                stack.callback(signal.signal, signal_number, signal.signal(signal_number, signal.default_int_handler))
        needs_store = is_url(address) or not all(map(_is_explicit_path, names))
        db = stack.enter_context(open_database(address)) if needs_store and is_existing_store(address) else None
        collections = _find_stored_collections(db, address, names)
        if db is None or not (collections or is_url(address)):
            _delete_stale_temporary_stores()
            directory = stack.enter_context(tempfile.TemporaryDirectory(prefix=_TEMPORARY_PREFIX))
            db = stack.enter_context(open_database(str(Path(directory, _TEMPORARY_STORE_NAME)), create=True))
        if add_options and collections.keys() == set(names):
            flag = next(iter(add_options)).replace("_", "-")
            raise InvalidInput(f"--{flag} applies to files, but {names[0]} is a stored collection")
        if not needs_shapes:
            add_options["objects"] = "none"
        for name in names:
            if name not in collections:
                _warn_if_collection_is_shadowed(address, name)
                template = next(iter(collections.values()), None)
                is_shared_store = is_url(address) or template is not None
                collections[name] = _add_temporary_collection(stack, db, name, template, add_options, is_shared_store)
        yield [collections[name] for name in names]


def add_to_new_collection(db: Database, name: str, settings: dict[str, Any], paths: Any, **options: Any) -> AddReport:
    """Create the collection `name` with `settings`, and add `paths` to it with `options`.

    If `settings` has no `normalize` and the files contain series with negative values, the collection is z-scored.
    """
    collection = db.create_collection(name, **settings)
    try:
        report = collection.add(paths, **options)
    except Error:
        if not collection.image_count:
            db.delete_collection(name)
        raise
    if not report.needs_zscore or settings.get("normalize"):
        return report
    db.delete_collection(name)
    print_stderr("The series have negative values, so they are compared as z-scores.")
    return add_to_new_collection(db, name, {**settings, "normalize": "zscore"}, paths, **options)


def print_add_failures(report: AddReport, max_count: int | None = None) -> None:
    """Print up to `max_count` failed files of `report`, its notes, unmatched files and rows, and review count."""
    for path, reason in report.failed[:max_count]:
        print_stderr(f"Failed: {path}: {reason}")
    if max_count and len(report.failed) > max_count:
        print_stderr(f"Failed: {format_count(len(report.failed) - max_count, 'more file')}")
    for text, paths in report.notes.items():
        file_names = format_list([Path(path).name for path in paths])
        print_stderr(
            f"Note: in {file_names}, {text.replace('y_axis', '--y-axis').replace('set_scale', '`shapedex scale`')}."
        )
    for paths, missing_item in ((report.without_metadata, "row in the table"), (report.without_mask, "mask")):
        if names := [Path(path).name for path in paths]:
            print_stderr(f"No {missing_item} for {format_count(len(names), 'image')}: {format_list(names)}")
    if low_confidence_count := len(report.low_confidence_ids):
        print_stderr(
            f"Low confidence in {low_confidence_count:,} of {format_count(report.added, 'new outline')}. "
            "The report of `add --report` shows them first, and `--where 'confidence >= 0.5'` excludes them."
        )
    if rows := report.unused_rows:
        print_stderr(f"No file for {format_count(len(rows), 'row')} of the table: {format_list(rows)}")


def _warn_if_collection_is_shadowed(address: str, name: str) -> None:
    """Shell completion appends a slash to a directory name. The store is optional here: it may be missing or locked."""
    if (stripped_name := name.rstrip("/")) == Path(name).name != name:
        with suppress(Error), open_database(address) as db:
            print_stderr(
                f"{name} is read as a directory. The stored collection is {db.collection(stripped_name).name}."
            )


def _is_explicit_path(name: str) -> bool:
    return Path(name).name != name and _is_existing_path(name)


def _is_existing_path(name: str) -> bool:
    return Path(name).exists() or bool(glob.glob(name, recursive=True))  # noqa: PTH207


def _find_stored_collections(db: Database | None, address: str, names: Sequence[str]) -> dict[str, Collection]:
    """Return those of `names` that are collections of `db`. Raise `NotFound` for a name that is not a path either."""
    collections = {}
    for name in names:
        try:
            if db is None:
                raise NotFound(f"there is no store at {address}")
            if not _is_explicit_path(name):
                collections[name] = db.collection(name)
        except NotFound as error:
            if not _is_existing_path(name):
                raise NotFound(f"{name} is not a file or directory, and {error}") from None
    return collections


def _add_temporary_collection(
    stack: ExitStack,
    db: Database,
    path: str,
    template: Collection | None,
    add_options: dict[str, Any],
    is_shared_store: bool,
) -> Collection:
    """Add `path` to a new collection with the settings of `template`. `stack` deletes it from a shared store."""
    name = title = "".join(filter(str.isprintable, Path(path).absolute().name))[:100].strip() or "files"
    if is_shared_store:
        name = f"{title} (scratch {uuid.uuid4().hex[:6]})"
        stack.callback(_delete_if_exists, db, name)
    settings = {key: getattr(template, key) for key in SHAPE_SETTINGS} if template else {}
    report = add_to_new_collection(db, name, settings | {"temporary": True}, path, **add_options)
    print_add_failures(report, _MAX_LISTED_FAILURES)
    if not report.image_ids:
        raise InvalidInput(f"{path} contains no readable image or outline file")
    shape_summary = "" if add_options.get("objects") == "none" else f" and found {format_count(report.added, 'shape')}"
    print_stderr(f"Read {format_count(len(report.image_ids), 'image')} in {path}{shape_summary}.")
    collection = db.collection(name)
    collection.title = title
    return collection


def _delete_stale_temporary_stores() -> None:
    """Delete the temporary stores of commands that were killed."""
    for directory in Path(tempfile.gettempdir()).glob(f"{_TEMPORARY_PREFIX}*"):
        with suppress(OSError):  # It may belong to another user.
            is_old = time.time() - directory.stat().st_mtime > _STALE_SECONDS
            if is_old and (path := directory / _TEMPORARY_STORE_NAME).exists() and not find_lock_owner(path):
                shutil.rmtree(directory)


def _delete_if_exists(db: Database, name: str) -> None:
    with suppress(NotFound):
        db.delete_collection(name)
