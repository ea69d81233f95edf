"""Sending files in batches, each as a digest, as a chunked upload or inline."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

from shapedex.files import InputFile, PathLike, escape_path, find_files, open_file, to_absolute_path, to_path_list
from shapedex.ingest.renames import RenameDetector, compute_digest
from shapedex.ingest.sidecars import Sidecars
from shapedex.results.add_report import AddReport, Failure
from shapedex.transports import Progress, Transport
from shapedex_proto.common.errors import InvalidInput, LimitExceeded, NotFound
from shapedex_proto.v1 import service_pb2 as api
from shapedex_proto.v1 import types_pb2 as types

# A batch is one commit, so an interrupted add loses at most one. Its size adapts to the target duration.
_MAX_BATCH_BYTES = 32 << 20
_MIN_BATCH_FILES, _MAX_BATCH_FILES = 16, 2048
_MAX_GROWTH_FACTOR = 16
_TARGET_BATCH_SECONDS = 2
_UPLOAD_CHUNK_BYTES = 16 << 20  # A larger .npy file is uploaded in chunks, so that neither side loads it into memory.


def send_files(
    transport: Transport,
    progress: Progress | None,
    template: api.AddRequest,
    paths: PathLike | Iterable[PathLike],
    sidecars: Sidecars,
    report: AddReport,
    prune: bool,
) -> None:
    """Add the files at `paths` in requests that each copy `template`, and record the outcome in `report`."""
    paths = list(paths) if isinstance(paths, Iterator) else paths

    def record_skip(path: Path, reason: str) -> None:
        if path != sidecars.table_path:
            report.ignored.append(Failure(escape_path(path), reason))

    files, sizer = sidecars.select_inputs(find_files(paths, record_skip)), _BatchSizer()
    explicit_paths = {escape_path(file.path) for file in files if file.is_explicit}
    renames = RenameDetector(transport, template, files, list(map(to_absolute_path, to_path_list(paths))))
    report.ignored += [
        Failure(path, f"it links to the same file as {target}") for path, target in renames.links.items()
    ]
    files = [file for file in files if escape_path(file.path) not in renames.links]
    if prune:
        renames.check_mounted()

    def build_requests(files: list[InputFile], stored_digests: dict[str, str]) -> Iterator[api.AddRequest]:
        create_message = partial(_create_message, transport, template.collection, stored_digests)
        for batch in _read_batches(files, create_message, sidecars, report, sizer):
            sizer.pending_sizes.append(len(batch))
            request = api.AddRequest(files=batch)
            request.MergeFrom(template)
            if any(file.uses_batch_metadata for file in batch):
                request.metadata_by_name = sidecars.batch_metadata
            yield request

    def send_batches(files: list[InputFile], stored_digests: dict[str, str]) -> set[str]:
        """Return the paths of the files whose content the server requires, because the options have changed."""
        required_paths: set[str] = set()
        for response in transport.exchange("Add", build_requests(files, stored_digests), progress and report_progress):
            report.merge_response(response, explicit_paths)
            sizer.acknowledge_batch()
            sizer.stored_count -= len(response.content_required)
            required_paths.update(response.content_required)
        return required_paths

    def report_progress(stage_name: str, completed: int, total: int) -> None:
        if stage_name == "tracing":
            completed, total = sizer.stored_count + completed, len(files)
        if progress:
            progress(stage_name, completed, total)

    if renames.moves:
        request = api.AddRequest(collection=template.collection, source=template.source, moves=renames.moves)
        report.moved = sum(response.moved for response in transport.exchange("Add", [request]))
    if required_paths := send_batches(files, renames.get_stored_digests()):
        sizer.max_files = _MIN_BATCH_FILES
        send_batches([file for file in files if escape_path(file.path) in required_paths], {})
        report.without_mask = list(dict.fromkeys(report.without_mask))
        report.without_metadata = list(dict.fromkeys(report.without_metadata))
    report.failed.sort()
    report.ignored = sorted(set(report.ignored))
    report.missing, report.unused_rows = renames.list_missing_paths(), sidecars.list_unused_rows(report)


class _BatchSizer:
    """Adapts the number of files in a batch to the measured throughput."""

    def __init__(self) -> None:
        self.stored_count, self.max_files = 0, _MIN_BATCH_FILES
        self.pending_sizes, self._start_time = deque[int](), time.monotonic()

    def acknowledge_batch(self) -> None:
        file_count, start_time, self._start_time = self.pending_sizes.popleft(), self._start_time, time.monotonic()
        target_count = int(file_count * _TARGET_BATCH_SECONDS / max(self._start_time - start_time, 1e-3))
        self.stored_count += file_count
        self.max_files = max(_MIN_BATCH_FILES, min(target_count, _MAX_GROWTH_FACTOR * self.max_files, _MAX_BATCH_FILES))


def _read_batches(
    files: list[InputFile],
    create_message: Callable[[Path], types.File],
    sidecars: Sidecars,
    report: AddReport,
    sizer: _BatchSizer,
) -> Iterator[list[types.File]]:
    """Read `files` and yield them in batches. A file that cannot be read is appended to `report.failed`."""
    batch: list[types.File] = []
    batch_bytes = 0
    for file in files:
        try:
            message = sidecars.attach_sidecars(create_message(file.path), file, report)
        except (InvalidInput, LimitExceeded, NotFound) as error:
            report.failed.append(Failure(escape_path(file.path), str(error)))
            continue
        if message is None:
            continue
        file_bytes = len(message.content) + len(message.mask) + len(message.metadata_by_name)
        if message.upload_id:  # An upload forms a separate batch.
            file_bytes = _MAX_BATCH_BYTES + 1
        if batch and (batch_bytes + file_bytes > _MAX_BATCH_BYTES or len(batch) >= sizer.max_files):
            yield batch
            batch, batch_bytes = [], 0
        batch.append(message)
        batch_bytes += file_bytes
    if batch:
        yield batch


def _create_message(transport: Transport, collection: str, stored_digests: dict[str, str], path: Path) -> types.File:
    """Return the message of `path`, with its `digest` if that is stored, or else its `upload_id` or `content`."""
    message = types.File(path=escape_path(path))
    if (digest := stored_digests.get(message.path)) and compute_digest(path) == digest:
        return types.File(path=message.path, digest=digest)
    with open_file(path) as file:
        if path.suffix.lower() != ".npy" or os.fstat(file.fileno()).st_size <= _UPLOAD_CHUNK_BYTES:
            message.content = file.read()
        else:
            message.upload_id = os.urandom(16).hex()
            while data := file.read(_UPLOAD_CHUNK_BYTES):
                request = api.UploadChunkRequest(
                    collection=collection, upload_id=message.upload_id, offset=file.tell() - len(data), data=data
                )
                transport.call("UploadChunk", request)
    return message
