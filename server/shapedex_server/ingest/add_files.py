"""Adding a batch of files: unchanged files are skipped, changed files replaced, and unreadable files reported."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass, field, replace
from functools import cache
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shapedex_proto.common.errors import Error, InvalidInput
from shapedex_proto.common.formats import OUTLINE_SUFFIXES
from shapedex_proto.v1 import service_pb2 as api
from shapedex_proto.v1 import types_pb2 as types
from shapedex_server.contours.series import NotRadiiError
from shapedex_server.ingest.annotated_pages import AnnotatedPage, write_new_annotations
from shapedex_server.ingest.annotation_transfer import AnnotationTransfer
from shapedex_server.ingest.chunked_records import get_chunk_row_count
from shapedex_server.ingest.examples import apply_examples
from shapedex_server.ingest.figure_matching import estimate_page_transforms
from shapedex_server.ingest.metadata_json import parse_metadata
from shapedex_server.ingest.parallel_read import read_files
from shapedex_server.ingest.read_files import FileTask, ReadResult
from shapedex_server.ingest.records import build_rows, concatenate_rows
from shapedex_server.ingest.scales import (
    INVALID_METADATA_NOTE,
    ScaleOptions,
    has_invalid_pixel_size,
    parse_scale_options,
)
from shapedex_server.ingest.tracing_options import parse_tracing
from shapedex_server.ingest.user_metadata import UserMetadata, merge_metadata, parse_metadata_table
from shapedex_server.ingest.writes import write_idempotently, write_shapes
from shapedex_server.readers.content import UnrelatedFileError
from shapedex_server.runtime.execution import Executor
from shapedex_server.segmentation.figures import LOW_CONFIDENCE_THRESHOLD
from shapedex_server.segmentation.model_fallback import is_fallback_enabled
from shapedex_server.segmentation.settings import TracingSettings
from shapedex_server.snapshots.engine import Engine, WriteTransaction
from shapedex_server.store.annotations import count_rejections, orphan_annotations
from shapedex_server.store.collections import allocate_ids
from shapedex_server.store.disk_space import get_file_size, get_upload_path
from shapedex_server.store.images import (
    delete_images,
    insert_images,
    read_pages,
    read_stored_files,
    release_images,
    share_images,
    update_image_paths,
)
from shapedex_server.store.metadata import update_metadata_types
from shapedex_server.store.rows import ImageRow, ShapeRows, StoredFile, to_object_array
from shapedex_server.store.settings import CollectionSettings
from shapedex_server.store.shapes import read_shape_metadata

_CHUNKS_PER_INSERT = 16
_FALLBACK_SUFFIX = " without models"  # Ends `traced_with` if a page needs the model fallback, which was disabled.


@dataclass
class _BatchPlan:
    """The changes that a batch makes to the store."""

    response: api.AddResponse = field(default_factory=api.AddResponse)
    new_pages: list[tuple[AnnotatedPage, UserMetadata]] = field(default_factory=list)
    outdated_image_ids: list[int] = field(default_factory=list)
    """The pages that new ones replace."""
    released_image_ids: list[int] = field(default_factory=list)
    """The pages that this source no longer has. They are deleted unless another source has them."""
    shared_images: list[tuple[ImageRow | int, str]] = field(default_factory=list)
    """New pages or the ids of stored ones, each with a further source that has its file."""
    metadata_by_image_id: dict[int, UserMetadata] = field(default_factory=dict)
    unchanged_image_ids: dict[str, list[int]] = field(default_factory=dict)
    """By path."""


class _PendingFile(NamedTuple):
    file: types.File
    metadata: UserMetadata
    traced_with: str
    has_overrides: bool
    """Whether the request has a region, minimum size, mask, scale or y axis. If not, an earlier add's still apply."""

    def select_compatible(self, versions: list[StoredFile]) -> list[StoredFile]:
        """Return those of `versions` that were traced with the requested options, and that no model may improve."""
        prefix = self.traced_with if self.has_overrides else self.traced_with.split()[0]
        return [
            version
            for version in versions
            if (version.traced_with or "").startswith(prefix)
            and not (version.traced_with == self.traced_with + _FALLBACK_SUFFIX and is_fallback_enabled())
        ]

    def select_identical(self, versions: list[StoredFile], digest: str) -> list[StoredFile]:
        return [version for version in self.select_compatible(versions) if version.digest == digest]


def add_files(
    engine: Engine, settings: CollectionSettings, request: api.AddRequest, executor: Executor
) -> api.AddResponse:
    """Read and store `request.files`. An uploaded file is deleted afterwards."""
    if not any(file.upload_id for file in request.files):
        return _add_batch(engine, settings, request, executor)
    file = request.files[0]
    if len(request.files) > 1 or file.content or not file.path.lower().endswith(".npy"):
        raise InvalidInput("a file with an `upload_id` must be a .npy file without `content`, and alone in its batch")
    upload_path = get_upload_path(engine.store.work_directory, settings.id, file.upload_id)
    try:
        return _add_batch(engine, settings, request, executor, upload_path)
    finally:
        with suppress(OSError):
            upload_path.unlink()


def _add_batch(
    engine: Engine,
    settings: CollectionSettings,
    request: api.AddRequest,
    executor: Executor,
    upload_path: Path | None = None,
) -> api.AddResponse:
    """The files are read before the write transaction begins."""
    if request.example_shape_ids:
        settings = apply_examples(engine, settings, request.example_shape_ids, executor)
    task_settings = replace(settings, tracing=parse_tracing(request.tracing, settings.tracing))
    pending_files, commit_sequence = _parse_files(request, task_settings.tracing), engine.commit_sequence
    paths = [pending.file.path for pending in pending_files]
    with engine.store.open_cursor() as cursor:
        stored_files = read_stored_files(cursor, settings.id, paths)
    scale = parse_scale_options(request)
    tasks = [_create_task(pending, stored_files, task_settings, scale) for pending in pending_files]
    if upload_path:
        tasks = [replace(tasks[0], upload_path=upload_path, digest=_compute_digest(upload_path))]
    results = read_files(tasks, executor)

    def write_batch(transaction: WriteTransaction) -> api.AddResponse:
        plan, is_stale = _BatchPlan(), engine.commit_sequence != commit_sequence
        versions = read_stored_files(transaction.cursor, settings.id, paths) if is_stale else stored_files
        for pending, task, result in zip(pending_files, tasks, results, strict=True):
            if not (result.pages or result.errors or pending.select_identical(versions[task.path], result.digest)):
                if task.is_digest_only:
                    plan.response.content_required.append(task.path)
                    continue
                [result] = read_files([replace(task, stored_digests=frozenset())], executor)  # Deleted concurrently.
            for page in result.pages:
                page.image.file_size = get_file_size(upload_path) if upload_path else len(task.content)
            _plan_file(plan, transaction, request, pending, result, versions[task.path])
        _execute_plan(plan, transaction, request.source, executor)
        _fill_file_results(plan, [file.path for file in request.files])
        return plan.response

    return write_idempotently(engine, settings, request, api.AddResponse, write_batch, executor)


def rename_files(
    engine: Engine, settings: CollectionSettings, request: api.AddRequest, executor: Executor
) -> api.AddResponse:
    """Apply `request.moves` simultaneously. A move to the path of a stored file that does not move is skipped."""
    new_paths = set(request.moves.values())
    if len(new_paths) < len(request.moves) or any(not path or "\0" in path for path in new_paths):
        raise InvalidInput("moves: each new path must be unique and non-empty, with no NUL character")

    def write_paths(transaction: WriteTransaction) -> api.AddResponse:
        stored_files = read_stored_files(transaction.cursor, settings.id, [*request.moves, *new_paths])
        files = {path: file for path in stored_files for file in stored_files[path] if file.has_source(request.source)}
        moves = {old: new for old, new in request.moves.items() if old in files}
        while blocked := {old for old, new in moves.items() if new in files and new not in moves}:
            moves = {old: new for old, new in moves.items() if old not in blocked}
        if moves:
            paths_by_id = {image_id: new for old, new in moves.items() for image_id in files[old].image_ids}
            update_image_paths(transaction.cursor, paths_by_id)
            transaction.relabelled = True
        return api.AddResponse(moved=len(moves))

    return write_idempotently(engine, settings, request, api.AddResponse, write_paths, executor)


def _compute_digest(path: Path) -> str:
    """Return an empty string if `path` cannot be read, which reading it then reports."""
    with suppress(OSError), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
    return ""


def _parse_files(request: api.AddRequest, tracing: TracingSettings) -> list[_PendingFile]:
    pending_files, parse_table, scale = [], cache(parse_metadata_table), parse_scale_options(request)
    example_bytes = np.array(tracing.example_weights).tobytes()
    batch_table = request.metadata_by_name  # Each access would copy it.
    for path, file in {file.path: file for file in request.files}.items():
        if not path or "\0" in path:
            raise InvalidInput(f"a file's path must be non-empty, with no NUL character, got {path!r}")
        metadata = UserMetadata(
            parse_metadata(file.metadata, f"metadata of {path}"),
            parse_table(batch_table if file.uses_batch_metadata else file.metadata_by_name),
        )
        y_axis = tracing.y_axis if tracing.y_axis and path.lower().endswith(tuple(OUTLINE_SUFFIXES)) else ""
        options = f"{tracing.region, tracing.min_size}{y_axis}{astuple(scale) if scale else ''}"
        digest = hashlib.sha256(options.encode() + (file.mask or example_bytes)).hexdigest()
        has_overrides = bool(request.tracing.region or request.tracing.HasField("min_size") or file.mask or scale)
        has_overrides |= bool((y_axis and request.tracing.y_axis) or request.example_shape_ids)
        pending_files.append(_PendingFile(file, metadata, f"{tracing.objects} {digest}", has_overrides))
    return pending_files


def _create_task(
    pending: _PendingFile, stored_files: dict[str, list[StoredFile]], settings: CollectionSettings, scale: ScaleOptions
) -> FileTask:
    digests = frozenset(version.digest for version in pending.select_compatible(stored_files[pending.file.path]))
    content = pending.file.content
    digest = "" if content else pending.file.digest
    return FileTask(pending.file.path, content, pending.file.mask, settings, digests, digest=digest, scale=scale)


def _plan_file(
    plan: _BatchPlan,
    transaction: WriteTransaction,
    request: api.AddRequest,
    pending: _PendingFile,
    result: ReadResult,
    versions: list[StoredFile],
) -> None:
    response, path, source = plan.response, pending.file.path, request.source
    previous = next((version for version in versions if version.has_source(source)), None)
    table = pending.metadata.by_name
    rows = (table.get(record.name or "", {}) for page in result.pages if table for record in page.records)
    if has_invalid_pixel_size([pending.metadata.shared]) or has_invalid_pixel_size(rows):
        response.notes.add(path=path, text=INVALID_METADATA_NOTE)
    if identical := pending.select_identical(versions, result.digest):
        image_ids = (previous if previous in identical else identical[0]).image_ids
        if previous not in identical:
            plan.shared_images += [(image_id, source) for image_id in image_ids]
            if previous:
                plan.released_image_ids += previous.image_ids
                response.replaced[path] = _explain_replacement(previous, result)
        response.skipped += 1
        plan.unchanged_image_ids[path] = image_ids
        response.image_ids.extend(image_ids)
        if pending.metadata.shared or pending.metadata.by_name:
            plan.metadata_by_image_id |= dict.fromkeys(image_ids, pending.metadata)
        return
    response.failed.extend(_encode_failure(path, error) for error in result.errors)
    response.notes.extend(api.AddResponse.Note(path=path, text=text) for text in dict.fromkeys(result.notes))
    if not result.pages:
        return
    suffix = _FALLBACK_SUFFIX if any(page.needs_fallback for page in result.pages) else ""
    for page in result.pages:
        page.image.source, page.image.digest = source, result.digest
        page.image.traced_with = None if result.errors else pending.traced_with + suffix
    # A host name can change, so a default source also replaces another source's copy of the same image.
    candidates = [version for version in versions if request.is_default_source or version is previous]
    is_shared = previous is None or bool(previous.other_sources)
    predecessor = _find_predecessor(transaction, candidates, result, request) if is_shared else previous
    if (stored := predecessor or previous) and _is_partial_read(transaction, stored, result):
        if not result.errors:
            reasons = ", ".join(entry["reason"] for entry in result.pages[0].image.dropped)
            message = f"it was read only in part ({reasons}), so its stored version was kept: repair it, or delete that"
            response.failed.append(_encode_failure(path, InvalidInput(message)))
        return
    if predecessor:
        plan.outdated_image_ids += predecessor.image_ids
        other_sources = {predecessor.source, *predecessor.other_sources} - {source}
        plan.shared_images += [(page.image, other) for page in result.pages for other in other_sources]
    if previous and previous is not predecessor:
        plan.released_image_ids += previous.image_ids
    if stored:
        response.replaced[path] = _explain_replacement(stored, result)
    for page in result.pages:
        plan.new_pages.append((AnnotatedPage(page.image, page.records), pending.metadata))
        for dropped in page.image.dropped:
            response.dropped[dropped["reason"]] += dropped["count"]


def _find_predecessor(
    transaction: WriteTransaction, versions: list[StoredFile], result: ReadResult, request: api.AddRequest
) -> StoredFile | None:
    """Return the one of `versions` with the content of `result` or, for a default source, a copy of its image."""
    image = result.pages[0].image
    for version in versions:
        if version.digest == result.digest:
            return version
        if request.is_default_source and image.width:
            [stored] = read_pages(transaction.cursor, transaction.settings.id, version.image_ids[:1])
            if estimate_page_transforms(stored, image):
                return version
    return None


def _is_partial_read(transaction: WriteTransaction, stored: StoredFile, result: ReadResult) -> bool:
    """Return whether `result` lacks pages or outlines of the version `stored` because they could not be read."""
    if result.errors:
        return not {page.image.page for page in result.pages}.issuperset(stored.pages)
    page = result.pages[0]
    if page.image.width or sum(entry["count"] for entry in page.image.dropped) <= stored.dropped_count:
        return False
    names = Counter(name for _, _, name, _ in read_shape_metadata(transaction.cursor, "image_id", stored.image_ids))
    return not names <= Counter(record.name for record in page.records)


def _explain_replacement(previous: StoredFile, result: ReadResult) -> str:
    if previous.digest != result.digest:
        return "it has changed"
    return "it was traced with other options" if previous.traced_with else "its stored version was incomplete"


def _encode_failure(path: str, error: Error) -> api.AddResponse.Failure:
    unrelated, needs_zscore = isinstance(error, UnrelatedFileError), isinstance(error, NotRadiiError)
    return api.AddResponse.Failure(path=path, reason=str(error), unrelated=unrelated, needs_zscore=needs_zscore)


def _execute_plan(plan: _BatchPlan, transaction: WriteTransaction, source: str, executor: Executor) -> None:
    cursor, response, pages = transaction.cursor, plan.response, [page for page, _ in plan.new_pages]
    deleted_ids = plan.outdated_image_ids + release_images(cursor, plan.released_image_ids, source)
    deleted_paths = list(response.replaced)
    orphan_ids = orphan_annotations(cursor, "image_id", deleted_ids)
    transaction.deleted, transaction.deleted_images = delete_images(cursor, deleted_ids), deleted_ids
    if pages or deleted_ids:
        paths = [page.image.path for page in pages] + deleted_paths
        transfer = AnnotationTransfer(transaction, paths, [page.image.digest for page in pages])
        transfer.apply_to_new_pages(pages, executor)
        transfer.apply_to_stored_copies(deleted_ids, pages)
        for page, metadata in plan.new_pages:
            metadata.apply_to_page(
                page,
                {index: record.name or "" for index, record in enumerate(page.records if metadata.by_name else ())},
            )
        if pages:
            _write_pages(pages, transaction, response, executor)
        response.orphaned_annotation_ids.extend(transfer.finish_transfer(orphan_ids))
    share_images(
        cursor, [(image if isinstance(image, int) else image.id, other) for image, other in plan.shared_images]
    )
    if plan.metadata_by_image_id:
        response.relabelled = merge_metadata(transaction, plan.metadata_by_image_id)
    response.rejected = count_rejections(cursor, response.image_ids)


def _fill_file_results(plan: _BatchPlan, paths: list[str]) -> None:
    response, result_type = plan.response, api.AddResponse.FileResult
    results = {path: result_type(path=path, status=result_type.STATUS_FAILED) for path in paths}
    for path, image_ids in plan.unchanged_image_ids.items():
        results[path].MergeFrom(result_type(status=result_type.STATUS_UNCHANGED, image_ids=image_ids))
    for page, _ in plan.new_pages:
        shape_ids = [shape_id for index, shape_id in page.shape_ids.items() if not page.is_rejected(index)]
        results[page.image.path].MergeFrom(
            result_type(status=result_type.STATUS_ADDED, image_ids=[page.image.id], shape_ids=shape_ids)
        )
    for path, reason in response.replaced.items():
        results[path].status, results[path].reason = result_type.STATUS_REPLACED, reason
    for path in response.content_required:
        results[path].reason = "it is not stored with this digest and these options: send its content"
    for failure in response.failed:
        results[failure.path].reason = "; ".join(filter(None, [results[failure.path].reason, failure.reason]))
    response.files.extend(results[path] for path in paths)


def _write_pages(
    pages: list[AnnotatedPage], transaction: WriteTransaction, response: api.AddResponse, executor: Executor
) -> None:
    cursor, settings, images = transaction.cursor, transaction.settings, [page.image for page in pages]
    for image_id, image in enumerate(images, allocate_ids(cursor, "image", len(images))):
        image.id = image_id
    update_metadata_types(cursor, settings.id, [image.metadata for image in images])
    insert_images(cursor, settings.id, images)
    transaction.added_images = True
    response.new_image_ids.extend(image.id for image in images)
    response.image_ids.extend(response.new_image_ids)

    def build_chunk(chunk: Sequence[tuple[AnnotatedPage, int]]) -> ShapeRows:
        return build_rows([page.apply_annotations(index, settings.length) for page, index in chunk], settings)

    # The rows are inserted in groups, so that memory does not grow with the size of a file.
    outline_pages = [page for page in pages if not page.image.width]
    row_bytes = max(((page.image.file_size or 0) // len(page.records) for page in outline_pages), default=0)
    chunk_size, shape_ids = get_chunk_row_count(row_bytes, settings.length), []
    shapes = ((page, index) for page in pages for index in range(len(page.records)) if not page.is_rejected(index))
    for group in batched(shapes, _CHUNKS_PER_INSERT * chunk_size, strict=False):
        chunks = [group[chunk] for chunk in executor.split_range(len(group), -(-chunk_size // 2), chunk_size)]
        rows = concatenate_rows(executor.disable_progress().map(build_chunk, chunks))
        image_ids = np.array([page.image.id for page, _ in group])
        shape_ids.append(
            write_shapes(transaction, rows, image_ids, to_object_array([page.image.path for page, _ in group]))
        )
        response.low_confidence_ids.extend(shape_ids[-1][rows.confidences < LOW_CONFIDENCE_THRESHOLD].tolist())
        for (page, index), shape_id in zip(group, shape_ids[-1].tolist(), strict=True):
            page.shape_ids[index] = shape_id
    response.shape_ids = b"".join(ids.tobytes() for ids in shape_ids)
    if len(shape_ids) > 1:  # A loaded snapshot reads the rows back from the store.
        transaction.added = None
        transaction.replaced_ids += [shape_id for page in pages for shape_id in page.shape_ids.values()]
    write_new_annotations(transaction, pages)
