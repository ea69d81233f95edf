"""Learning from the example shapes of an add, and storing the result with the collection."""

import hashlib
import io
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from PIL import Image

from shapedex_proto.common.errors import InvalidInput, LimitExceeded, NotFound
from shapedex_server.models.dinov2 import DINOV2
from shapedex_server.models.loading import require_vision
from shapedex_server.runtime.execution import Executor
from shapedex_server.segmentation.few_shot import fit_example_weights, is_branched
from shapedex_server.snapshots.engine import Engine
from shapedex_server.store.collections import update_tracing
from shapedex_server.store.images import read_pages_of_shapes
from shapedex_server.store.settings import CollectionSettings
from shapedex_server.store.shapes import read_outlines

MAX_EXAMPLE_COUNT = 1000

_MAX_PAGE_COUNT = 32  # Of more example pages, this many are used, evenly spaced. Each costs a run of DINOv2.


def apply_examples(
    engine: Engine, settings: CollectionSettings, shape_ids: Sequence[int], executor: Executor
) -> CollectionSettings:
    """Make the collection of `settings` trace images like the shapes `shape_ids`, and return its new settings."""
    require_vision("`examples`")
    if len(shape_ids) > MAX_EXAMPLE_COUNT:
        raise LimitExceeded(f"`examples` may have at most {MAX_EXAMPLE_COUNT:,} shapes, got {len(shape_ids):,}")
    ids = np.unique(shape_ids)
    id_digest = hashlib.sha256(DINOV2.source.encode() + ids.tobytes()).hexdigest()
    with engine.store.open_read_transaction() as cursor:
        outlines = read_outlines(cursor, ids)
        if missing_ids := set(ids.tolist()) - outlines.keys():
            # Every batch of an add repeats its examples, which an earlier batch replaces if it has their files.
            if settings.tracing.example_digest.startswith(id_digest):
                return settings
            raise NotFound(f"`examples` has the shape {min(missing_ids)}, which does not exist")
        points = b"".join(np.asarray(outlines[shape_id], np.float64).tobytes() for shape_id in ids.tolist())
        if (digest := id_digest + hashlib.sha256(points).hexdigest()) == settings.tracing.example_digest:
            return settings
        pages = read_pages_of_shapes(cursor, ids)
    outlines_by_page = defaultdict(list)
    for shape_id in ids.tolist():
        if shape_id not in pages:
            raise InvalidInput(f"`examples` must be shapes that came from images, and shape {shape_id} did not")
        thumbnail, size = pages[shape_id]
        outlines_by_page[thumbnail].append(np.asarray(outlines[shape_id]) / size)
    tracing = replace(
        settings.tracing,
        example_weights=fit_example_weights(_decode_pages(outlines_by_page, executor)),
        has_branched_examples=is_branched(outline for page in outlines_by_page.values() for outline in page),
        example_digest=digest,
    )
    with engine.begin_catalog_write(settings.name, executor) as cursor:
        update_tracing(cursor, settings.id, tracing)
    return replace(settings, tracing=tracing)


def _decode_pages(
    outlines_by_page: dict[bytes, list[np.ndarray]], executor: Executor
) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
    """Yield the RGB pixels and the outlines of up to `_MAX_PAGE_COUNT` of the JPEG keys of `outlines_by_page`."""
    thumbnails = list(outlines_by_page)[:: -(-len(outlines_by_page) // _MAX_PAGE_COUNT)]
    for index, thumbnail in enumerate(thumbnails):
        executor.cancellation.raise_if_cancelled()
        executor.progress.report("learning from examples", index, len(thumbnails))
        yield np.asarray(Image.open(io.BytesIO(thumbnail)).convert("RGB")), outlines_by_page[thumbnail]
