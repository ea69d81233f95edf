"""The handlers that mark pairs of images as not duplicates, and the image catalog that `duplicates` reads."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import batched

from shapedex_proto.common.errors import InvalidInput
from shapedex_proto.v1 import distinct_images_pb2 as api
from shapedex_server.copy_detection.verification import StoredImage
from shapedex_server.ingest.writes import write_idempotently
from shapedex_server.runtime.execution import Executor
from shapedex_server.service.annotations import find_pages
from shapedex_server.snapshots.engine import Engine
from shapedex_server.snapshots.snapshot import WriteTransaction
from shapedex_server.store import image_queries as tables
from shapedex_server.store.database import Store
from shapedex_server.store.images import read_pages

_PAIRS_PER_RESPONSE = 256


class StoredImageCatalog:
    """The `ImageCatalog` of the collections with `collection_ids` in `store`, for one call."""

    def __init__(self, store: Store, collection_ids: Sequence[int]) -> None:
        self._store = store
        self._distinct_keys: dict[tables.ContentKey, set[tables.ContentKey]] = defaultdict(set)
        with store.open_cursor() as cursor:
            pairs, self._keys_by_id = tables.read_distinct_keys(cursor, collection_ids)
        for key, other_key in pairs:
            self._distinct_keys[key].add(other_key)
            self._distinct_keys[other_key].add(key)

    def rank_images(self, image_ids: Sequence[int]) -> list[int]:
        with self._store.open_cursor() as cursor:
            return tables.rank_images(cursor, image_ids)

    def read_images(self, image_ids: Sequence[int]) -> dict[int, StoredImage]:
        with self._store.open_cursor() as cursor:
            return {row[0]: StoredImage(*row[1:]) for row in tables.read_thumbnails(cursor, image_ids)}

    def select_compatible(self, image_ids: Sequence[int]) -> list[bool]:
        excluded_keys: set[tables.ContentKey] = set()
        is_selected = []
        for key in map(self._keys_by_id.get, image_ids):
            is_selected.append(key not in excluded_keys)
            if key and is_selected[-1]:
                excluded_keys.update(self._distinct_keys.get(key, ()))
        return is_selected


def mark_not_duplicates(
    engine: Engine, request: api.MarkNotDuplicatesRequest, executor: Executor
) -> api.MarkNotDuplicatesResponse:
    settings = engine.get_settings(request.collection)
    other_settings = engine.get_settings(request.other or request.collection)

    def write_pair(transaction: WriteTransaction) -> api.MarkNotDuplicatesResponse:
        cursor, images = transaction.cursor, []
        for collection, reference in (settings, request.image), (other_settings, request.other_image):
            image, *other_pages = read_pages(cursor, collection.id, find_pages(cursor, collection, reference), False)
            if other_pages:
                raise InvalidInput(f"{image.path} has {len(other_pages) + 1} pages: specify one by its image id")
            if image.width is None:
                raise InvalidInput(f"both images must be rasters, and {image.path} is a file of outlines or series")
            images.append(image)
        if images[0].id == images[1].id and not request.unmark:
            raise InvalidInput(f"`image` and `other_image` must differ, got {images[0].path} twice")
        keys = [(image.digest, image.page) for image in images]
        tables.write_distinct_pair(cursor, settings.id, keys, not request.unmark)
        return api.MarkNotDuplicatesResponse()

    return write_idempotently(engine, settings, request, api.MarkNotDuplicatesResponse, write_pair, executor)


def list_not_duplicates(
    engine: Engine, request: api.ListNotDuplicatesRequest, executor: Executor
) -> Iterator[api.ListNotDuplicatesResponse]:
    settings = engine.get_settings(request.collection)
    with engine.store.open_cursor() as cursor:
        pairs = tables.read_distinct_pairs(cursor, settings.id)
    for batch in batched(pairs, _PAIRS_PER_RESPONSE, strict=False):
        yield api.ListNotDuplicatesResponse(pairs=batch)
