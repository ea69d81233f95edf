"""Conversion of one file's bytes to image rows and shape records. It needs no store, so any worker can run it."""

import hashlib
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from pathlib import Path, PureWindowsPath
from typing import Any, cast

import numpy as np

from shapedex_proto.common.errors import Error, InvalidInput
from shapedex_server.contours.series import resample_outline
from shapedex_server.copy_detection.descriptors import compute_raster_descriptor
from shapedex_server.copy_detection.figure_descriptors import compute_figure_descriptors
from shapedex_server.ingest.chunked_records import ChunkedRecords, get_chunk_row_count
from shapedex_server.ingest.records import ShapeRecord, normalize_raw_series
from shapedex_server.ingest.scales import ScaleOptions, find_pixel_size
from shapedex_server.ingest.thumbnails import flatten_alpha, make_thumbnails
from shapedex_server.readers.array_formats import read_array_rows, view_shape_array
from shapedex_server.readers.content import Pages, Record, Records
from shapedex_server.readers.coordinates import resolve_coordinates
from shapedex_server.readers.pixels import resample_labels
from shapedex_server.readers.raster import Raster
from shapedex_server.readers.read import read_content, read_mask
from shapedex_server.segmentation.few_shot import find_figures_by_example
from shapedex_server.segmentation.figures import SegmentationResult
from shapedex_server.segmentation.model_fallback import apply_fallback, is_fallback_enabled, needs_fallback
from shapedex_server.segmentation.pipeline import find_figures
from shapedex_server.segmentation.settings import TracingSettings
from shapedex_server.store.rows import ImageRow
from shapedex_server.store.settings import CollectionSettings

PAGES_PER_TASK = 4

_MAX_UNCHUNKED_BYTES = 1 << 20  # Of a .npy file. The records of short series take a hundred times as much memory.

# Freeing a large block raises glibc's dynamic thresholds for returning memory to the kernel. Otherwise each temporary
# array has a new mapping, and reading a photograph causes six times as many page faults.
np.empty(1 << 24, np.uint8)


@dataclass
class SharedPages:
    """The pages of a file, which its tasks in one process share so that its page directory is parsed once."""

    content: bytes
    path: str

    @cached_property
    def pages(self) -> Pages | Records:
        return read_content(self.content, self.path)

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedPages, (self.content, self.path)


@dataclass(frozen=True)
class FileTask:
    """Up to `PAGES_PER_TASK` pages of one file, from the zero-based `first_page`, to trace with `settings.tracing`."""

    path: str
    content: bytes
    mask: bytes
    settings: CollectionSettings
    stored_digests: frozenset[str] = frozenset()
    """The digests of this path's stored versions that were traced with the same options."""
    first_page: int = 0
    digest: str = ""
    shared_pages: SharedPages | None = None
    scale: ScaleOptions = field(default_factory=ScaleOptions)
    upload_path: Path | None = None
    """The location of an uploaded .npy file, in place of `content`."""
    uses_fallback: bool = False
    """Whether the models segment the pages that need them."""

    @property
    def is_digest_only(self) -> bool:
        """Whether the client sent only `digest`, because the file may be unchanged."""
        return bool(self.digest) and not (self.content or self.upload_path)


@dataclass
class Page:
    image: ImageRow
    records: list[ShapeRecord]
    needs_fallback: bool = False
    """Whether the models may improve the page, and did not run."""


@dataclass
class ReadResult:
    """The result of a `FileTask`. If it has neither pages nor errors, the file is unchanged or was not sent."""

    digest: str
    pages: list[Page] = field(default_factory=list)
    errors: list[Error] = field(default_factory=list)
    page_count: int = 0
    notes: list[str] = field(default_factory=list)


def read_file(task: FileTask) -> ReadResult:
    """Read the pages of `task`. The error of an unreadable file or page is returned, not raised."""
    result = ReadResult(task.digest or hashlib.sha256(task.content).hexdigest())
    if result.digest in task.stored_digests or task.is_digest_only:
        return result
    try:
        if task.upload_path or (len(task.content) > _MAX_UNCHUNKED_BYTES and task.path.lower().endswith(".npy")):
            return _read_array_in_chunks(task, result.digest)
        shared, y_axis = task.shared_pages, task.settings.tracing.y_axis
        content = shared.pages if shared else read_content(task.content, task.path, y_axis)
        if isinstance(content, Records):
            return ReadResult(
                result.digest, [_convert_records(content, task)], notes=list(dict.fromkeys(content.notes))
            )
        if not len(content):
            raise InvalidInput("it has no pages")
    except Error as error:
        return ReadResult(result.digest, errors=[error])
    result.page_count = len(content)
    for index in range(task.first_page, min(task.first_page + PAGES_PER_TASK, len(content))):
        try:
            result.pages.append(_trace_page(content[index], task, len(content), result.notes))
        except Error as error:
            result.errors.append(error if len(content) == 1 else type(error)(f"page {index + 1}: {error}"))
    return result


def segment_raster(
    raster: Raster, tracing: TracingSettings, mask: bytes, uses_fallback: bool | None = None
) -> SegmentationResult:
    """Find the figures of `raster` with the options `tracing`.

    `mask` is the content of a mask or label image file, or is empty. `uses_fallback` is whether the models segment a
    low-confidence page; by default they do if this process has them enabled.
    """
    if tracing.objects == "none":
        return SegmentationResult([], [])
    if tracing.example_weights and not mask:
        return find_figures_by_example(np.asarray(flatten_alpha(raster)), tracing)
    try:
        labels = resample_labels(read_mask(mask), raster) if mask else None
    except Error as error:
        raise type(error)(f"its mask: {error}") from None
    result = find_figures(raster, tracing, labels)
    if needs_fallback(result, tracing) and (is_fallback_enabled() if uses_fallback is None else uses_fallback):
        return apply_fallback(np.asarray(flatten_alpha(raster)), tracing, result)
    return result


def _trace_page(raster: Raster, task: FileTask, page_count: int, notes: list[str]) -> Page:
    segmentation = segment_raster(raster, task.settings.tracing, task.mask, task.uses_fallback)
    pixel_size, segmentation = find_pixel_size(raster, segmentation, task.scale, notes)
    file_name = PureWindowsPath(task.path).name
    page_name = f"{file_name} p{raster.page}" if page_count > 1 else file_name
    records, errors, boxes = [], [], {}
    for number, figure in enumerate(segmentation.figures, 1):
        try:
            contour = resample_outline(figure.outline, task.settings.length)
        except InvalidInput as error:
            errors.append(str(error))
            continue
        boxes[number] = contour.box
        name = f"{page_name} #{number}" if len(segmentation.figures) > 1 else page_name
        records.append(
            ShapeRecord(
                name,
                raster.page,
                {},
                figure.outline,
                contour,
                pixel_size=pixel_size,
                hole_area=figure.hole_area,
                holes=figure.holes,
                touches_border=figure.touches_border,
                confidence=figure.confidence,
                review_reason=figure.review_reason,
                segmentation_method=figure.method,
            )
        )
    thumbnail, crops = make_thumbnails(raster, list(boxes.values()))
    height, width = raster.pixels.shape[:2]
    dropped = [*map(vars, segmentation.dropped), *_count_causes(errors)]
    descriptor = compute_raster_descriptor(raster)
    image = ImageRow(task.path, raster.page, width, height, dropped=dropped, thumbnail=thumbnail)
    image.signature, image.view, image.blank = descriptor.signature, descriptor.view, descriptor.blank
    image.figure_views = compute_figure_descriptors(raster, boxes)
    records = [record._replace(thumbnail=crop) for record, crop in zip(records, crops, strict=True)]
    return Page(image, records, not task.uses_fallback and needs_fallback(segmentation, task.settings.tracing))


def _read_array_in_chunks(task: FileTask, digest: str) -> ReadResult:
    """Validate every row of a .npy file, and return records that are converted again when they are written."""

    def view_array() -> np.ndarray:
        try:  # Each chunk has its own mapping, so that the file's pages do not remain resident.
            return view_shape_array(np.memmap(task.upload_path, mode="r") if task.upload_path else task.content)
        except Error:
            raise
        except OSError, ValueError:
            raise InvalidInput("its upload is empty or has expired: add the file again") from None

    def convert_chunk(index: int) -> tuple[list[ShapeRecord], list[str], list[str]]:
        rows = slice(index * chunk_size, (index + 1) * chunk_size)
        content = read_array_rows(view_array(), PureWindowsPath(task.path).stem, rows)
        content = resolve_coordinates(content, task.settings.tracing.y_axis)
        return *_convert_shapes(content, task, rows.start), content.notes

    array, chunk_sizes, errors, notes = view_array(), [], [], dict[str, None]()
    chunk_size = get_chunk_row_count(array[0].nbytes, task.settings.length)
    for records, chunk_errors, chunk_notes in map(convert_chunk, range(-(-len(array) // chunk_size))):
        chunk_sizes.append(len(records))
        errors += chunk_errors
        notes |= dict.fromkeys(chunk_notes)
    all_records = cast("list[ShapeRecord]", ChunkedRecords(lambda index: convert_chunk(index)[0], chunk_sizes))
    return ReadResult(digest, [_create_page(task, all_records, errors)], notes=list(notes))


def _convert_records(content: Records, task: FileTask) -> Page:
    return _create_page(task, *_convert_shapes(content, task))


def _convert_shapes(content: Records, task: FileTask, first_index: int = 0) -> tuple[list[ShapeRecord], list[str]]:
    """Return the valid records of `content`, and the error of each other one. Errors count from `first_index`."""
    records, errors = [], list(content.dropped)
    for length, group in groupby(content.records, lambda record: 0 if record.series is None else len(record.series)):
        inputs = list(group)
        if length:
            batch = normalize_raw_series(np.array([record.series for record in inputs]), task.settings, first_index)
            for record, series, radius in zip(inputs, batch.series, batch.radii, strict=True):
                records.append(_convert_record(record, series=series, radius=radius))
        for record in inputs:
            if record.outline is not None:
                try:
                    contour = resample_outline(record.outline, task.settings.length)
                    pixel_size = task.scale.pixel_size or record.pixel_size
                    records.append(_convert_record(record, contour=contour, pixel_size=pixel_size))
                except InvalidInput as error:
                    errors.append(f"{record.name}: {error}")
        first_index += len(inputs)
    return records, errors


def _create_page(task: FileTask, records: list[ShapeRecord], errors: list[str]) -> Page:
    if not records:
        raise InvalidInput(errors[0] if errors else "it contains no outlines")
    return Page(ImageRow(task.path, dropped=_count_causes(errors)), records)


def _convert_record(record: Record, **fields: Any) -> ShapeRecord:
    return ShapeRecord(record.name.replace("\0", " "), 1, record.metadata, record.outline, holes=record.holes, **fields)


def _count_causes(errors: list[str]) -> list[dict[str, Any]]:
    """Group messages of the form "name: cause" by cause, as entries of `ImageRow.dropped`."""
    causes = Counter(error.rpartition(": ")[2] for error in errors)
    return [{"reason": cause, "count": count, "boxes": []} for cause, count in causes.items()]
