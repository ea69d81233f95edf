"""The handlers that create, list and delete collections."""

from dataclasses import replace
from operator import attrgetter

from shapedex_proto.common.errors import AlreadyExists, InvalidInput
from shapedex_proto.common.validation import get_checked_field
from shapedex_proto.v1 import service_pb2 as api
from shapedex_proto.v1 import types_pb2 as types
from shapedex_server.ingest.tracing_options import parse_tracing
from shapedex_server.runtime.execution import Executor
from shapedex_server.sax.words import MAX_ALPHABET
from shapedex_server.service.pagination import select_page
from shapedex_server.snapshots.engine import Engine
from shapedex_server.store import collections as collection_table
from shapedex_server.store.metadata import infer_shape_metadata_types
from shapedex_server.store.settings import CollectionSettings

MAX_NAME_LENGTH = 200
MIN_LENGTH, MAX_LENGTH = 4, 8192

_NORMALIZATIONS = {types.NORMALIZATION_MEAN: "mean", types.NORMALIZATION_ZSCORE: "zscore"}


def create_collection(
    engine: Engine, request: api.CreateCollectionRequest, executor: Executor
) -> api.CreateCollectionResponse:
    name = request.collection.name
    if not (name.strip() and name.isprintable() and len(name) <= MAX_NAME_LENGTH):
        raise InvalidInput(
            f"a collection's name must have 1 to {MAX_NAME_LENGTH} printable characters, got {name[:MAX_NAME_LENGTH]!r}"
        )
    with engine.begin_catalog_write(name, executor) as cursor:
        existing = engine.get_settings(name) if engine.has_collection(name) else None
        if existing and not request.exist_ok:
            raise AlreadyExists(f"the collection {name!r} already exists")
        settings = _parse_settings(request.collection, existing or CollectionSettings(0, name))
        if not existing:
            settings = collection_table.insert_collection(cursor, settings, request.temporary)
        elif differences := [key for key, value in vars(existing).items() if getattr(settings, key) != value]:
            values = ", ".join(f"{key}={getattr(existing, key)!r}" for key in differences)
            raise AlreadyExists(f"the collection {name!r} already exists, with {values}")
    return api.CreateCollectionResponse(collection=_encode_collection(engine, settings))


def list_collections(
    engine: Engine, request: api.ListCollectionsRequest, executor: Executor
) -> api.ListCollectionsResponse:
    selected = [engine.get_settings(request.name)] if request.HasField("name") else engine.list_collections()
    selected, token = select_page(request, selected, attrgetter("name"))
    collections = [_encode_collection(engine, settings) for settings in selected]
    for message in collections if request.metadata_types else ():
        message.metadata_types.update(_get_metadata_types(engine, message.name, executor))
    return api.ListCollectionsResponse(collections=collections, next_page_token=token)


def delete_collection(
    engine: Engine, request: api.DeleteCollectionRequest, executor: Executor
) -> api.DeleteCollectionResponse:
    with engine.begin_catalog_write(request.collection, executor, frees_space=True) as cursor:
        collection_id = engine.get_settings(request.collection).id
        shape_count, image_count = collection_table.count_contents(cursor, collection_id)
        collection_table.delete_collection(cursor, collection_id)
    return api.DeleteCollectionResponse(shapes=shape_count, images=image_count)


def _parse_settings(message: types.Collection, base: CollectionSettings) -> CollectionSettings:
    length = get_checked_field(message, "length", MIN_LENGTH, MAX_LENGTH, base.length)
    return replace(
        base,
        length=length,
        normalize=_NORMALIZATIONS.get(message.normalize, base.normalize),  # type: ignore[arg-type]
        word_length=get_checked_field(message, "word_length", 1, length, min(base.word_length, length)),
        alphabet=get_checked_field(message, "alphabet", 2, MAX_ALPHABET, base.alphabet),
        tracing=parse_tracing(message.tracing, base.tracing),
    )


def _get_metadata_types(engine: Engine, name: str, executor: Executor) -> dict[str, str]:
    if (cached := engine.get_shapes(name, executor).get_cached("metadata types")) is not None:
        return cached
    with engine.open_consistent_read(lambda: engine.get_shapes(name, executor), executor) as (table, cursor, _):
        return table.get_or_compute("metadata types", lambda: infer_shape_metadata_types(cursor, table.settings.id))


def _encode_collection(engine: Engine, settings: CollectionSettings) -> types.Collection:
    with engine.store.open_cursor() as cursor:
        shape_count, image_count = collection_table.count_contents(cursor, settings.id)
    tracing = settings.tracing
    objects, y_axis = f"OBJECTS_{tracing.objects.upper()}", tracing.y_axis and f"Y_AXIS_{tracing.y_axis.upper()}"
    return types.Collection(
        name=settings.name,
        uuid=settings.uuid,
        length=settings.length,
        normalize=types.NORMALIZATION_ZSCORE if settings.zscore else types.NORMALIZATION_MEAN,
        word_length=settings.word_length,
        alphabet=settings.alphabet,
        tracing=types.Tracing(objects=objects, region=tracing.region, min_size=tracing.min_size, y_axis=y_axis),
        shape_count=shape_count,
        image_count=image_count,
    )
