"""Descriptors of figures' pixels. They are computed from the stored thumbnails at first use, and then stored."""

import io
from contextlib import suppress
from typing import Any

import numpy as np
from PIL import Image

from shapedex_proto.common.errors import InvalidInput, StoreError
from shapedex_server.copy_detection.figure_descriptors import get_thumbnail_box
from shapedex_server.metrics.base import FigureImage
from shapedex_server.runtime.execution import Executor
from shapedex_server.store.database import Store
from shapedex_server.store.descriptors import insert_descriptors, read_descriptors, read_outline_hashes
from shapedex_server.store.images import read_image_paths
from shapedex_server.store.rows import Thumbnail
from shapedex_server.store.shapes import read_outlines, read_thumbnails

_READ_BATCH_SIZE = 16384
_COMPUTE_BATCH_SIZE = 32  # each is stored before the next, so an interruption loses only a few seconds
_LOCK_TIMEOUT_SECONDS = 2
_MIN_FIGURE_SIDE = 32  # pixels on a thumbnail that is smaller than the original


def load_image_descriptors(
    store: Store, column_type: Any, ids: np.ndarray, executor: Executor
) -> tuple[np.ndarray, np.ndarray]:
    """Return a batch of `column_type` for the shapes `ids`, and for each whether it has no image, and so is zeros."""
    name, values = column_type.get_storage_name(), dict[int, bytes]()
    for start in range(0, len(ids), _READ_BATCH_SIZE):
        with store.open_cursor() as cursor:
            values |= read_descriptors(cursor, name, ids[start : start + _READ_BATCH_SIZE])
    missing_ids = np.array([id_ for id_ in dict.fromkeys(ids.tolist()) if id_ not in values], np.int64)
    for start in range(0, len(missing_ids), _COMPUTE_BATCH_SIZE):
        executor.progress.report("computing appearance descriptors", start, len(missing_ids))
        executor.cancellation.raise_if_cancelled()
        values |= _compute_and_store(store, column_type, name, missing_ids[start : start + _COMPUTE_BATCH_SIZE])
    if len(missing_ids):
        executor.progress.report("computing appearance descriptors", len(missing_ids), len(missing_ids))
    has_no_image = np.array([id_ not in values for id_ in ids.tolist()], np.bool_)
    return column_type.decode_batch(list(map(values.get, ids.tolist()))), has_no_image


def to_figure_image(outline: np.ndarray, thumbnail: Thumbnail) -> FigureImage:
    return FigureImage(
        outline, thumbnail.jpeg, get_thumbnail_box(thumbnail.box) if thumbnail.is_crop else thumbnail.box
    )


def _compute_and_store(store: Store, column_type: Any, name: str, ids: np.ndarray) -> dict[int, bytes]:
    with store.open_read_transaction() as cursor:
        thumbnails, outlines, hashes = (
            read_thumbnails(cursor, ids),
            read_outlines(cursor, ids),
            read_outline_hashes(cursor, ids),
        )
        figures = {
            id_: to_figure_image(outline, thumbnails[id_])
            for id_, outline in outlines.items()
            if id_ in thumbnails and outline is not None
        }
        if image_ids := [thumbnails[id_].image_id for id_, figure in figures.items() if _has_too_few_pixels(figure)]:
            raise InvalidInput(
                "the store has too few pixels of some figures to compare their appearance: delete these files from "
                f"the collection, and add them again: {', '.join(read_image_paths(cursor, image_ids))}"
            )
    if not figures:
        return {}
    values = dict(
        zip(figures, column_type.encode_batch(column_type.compute_batch(list(figures.values()))), strict=True)
    )
    # Storing only saves time later, so a busy, read-only or full store is skipped.
    if store.write_lock.acquire(timeout=_LOCK_TIMEOUT_SECONDS):
        try:
            with suppress(StoreError), store.open_write_transaction() as cursor:
                insert_descriptors(cursor, name, values, hashes)
        finally:
            store.write_lock.release()
    return values


def _has_too_few_pixels(figure: FigureImage) -> bool:
    pixel_size = round(max(figure.box[2:]) / max(Image.open(io.BytesIO(figure.jpeg)).size))
    return pixel_size > 1 and np.ptp(figure.outline, axis=0).max() < _MIN_FIGURE_SIDE * pixel_size
