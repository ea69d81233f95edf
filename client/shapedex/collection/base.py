"""The settings, listings and request helpers that every group of `Collection` methods builds on."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any, Literal, Self, cast

from google.protobuf.message import Message

from shapedex.messages import set_fields
from shapedex.results.base import CollectionHandle, QueryContext
from shapedex.results.images import Image, Images
from shapedex.results.response import QueryResponse, receive_response
from shapedex.results.shapes import Shapes
from shapedex.shape import Shape, verify_shapes
from shapedex.transports import Connection, DelegatingTransport, Transport
from shapedex_proto.common.errors import InvalidInput, NotFound
from shapedex_proto.common.series import Normalization
from shapedex_proto.v1 import service_pb2 as api
from shapedex_proto.v1 import types_pb2 as types

Objects = Literal["all", "one", "none"]


def fetch_settings(transport: Transport, name: str) -> types.Collection:
    """Return the settings and the current counts of the collection `name`."""
    return transport.call("ListCollections", set_fields(api.ListCollectionsRequest(), name=name or "")).collections[0]


class CollectionBase:
    """A handle to a collection. Each group of methods is a subclass in its own module, and a base of `Collection`."""

    def __init__(self, database: Connection, settings: types.Collection) -> None:
        self.database, self.uuid = database, settings.uuid
        transport, identity = database.transport, f"{settings.uuid} {settings.name}"
        self.transport: Transport = DelegatingTransport(transport.address, transport.store, transport, identity)
        self.name, self.length = settings.name, settings.length
        self.title = self.name
        """The name that reports display."""
        self.normalize: Normalization = "zscore" if settings.normalize == types.NORMALIZATION_ZSCORE else "mean"
        self.word_length, self.alphabet = settings.word_length, settings.alphabet
        self.objects = types.Objects.Name(settings.tracing.objects).removeprefix("OBJECTS_").lower()
        self.region = tuple(settings.tracing.region) or None
        self.min_size = settings.tracing.min_size if settings.tracing.HasField("min_size") else None
        self.y_axis = {types.Y_AXIS_UP: "up", types.Y_AXIS_DOWN: "down"}.get(settings.tracing.y_axis)

    @property
    def image_count(self) -> int:
        """The number of stored pages."""
        return fetch_settings(self.transport, self.name).image_count

    def shapes(
        self, where: str | None = None, *, page_size: int | None = None, page_token: str | None = None
    ) -> Shapes:
        """Return shapes, ordered by id.

        Args:
            where: A SQL condition on columns and metadata keys; all shapes by default.
            page_size: The maximum number of shapes to return. The result then has a `next_page_token`, unless it is the
                last page.
            page_token: That of the previous page. Writes between pages never repeat or skip a shape.
        """
        request = self._build_request(api.ListShapesRequest, where=where, page_size=page_size, page_token=page_token)
        return Shapes(*self._run_query("ListShapes", request))

    def get_shapes(self, ids: int | Iterable[int] = (), *, external_ids: str | Iterable[str] = ()) -> Shapes:
        """Return shapes by key, in the order of the keys. An absent one raises `NotFound`.

        Args:
            ids: One shape id, or several.
            external_ids: Instead of `ids`, the keys that were passed to `add_outlines` or `add_series`.
        """
        external_ids = [external_ids] if isinstance(external_ids, str) else external_ids
        request = self._build_request(
            api.GetShapesRequest, shape_ids=self._get_shape_ids(ids), external_ids=external_ids, encoding="packed"
        )
        return Shapes(*self._run_query("GetShapes", request))

    def images(
        self,
        ids: Iterable[int] | None = None,
        thumbnails: bool = False,
        *,
        page_size: int | None = None,
        page_token: str | None = None,
    ) -> Images:
        """Return a list of stored pages, ordered by id.

        Args:
            ids: The image ids to select; all by default.
            thumbnails: Whether to fetch a JPEG of each.
            page_size, page_token: As in `shapes`.
        """
        request = self._build_request(
            api.ListImagesRequest, image_ids=ids, thumbnails=thumbnails, page_size=page_size, page_token=page_token
        )
        images = Images()
        for response in self.transport.stream("ListImages", request) if ids is None or request.image_ids else ():
            images += map(Image.from_message, response.images)
            images.next_page_token = response.next_page_token or None
        return images

    def __len__(self) -> int:
        return fetch_settings(self.transport, self.name).shape_count

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"Collection({self.name!r}, length={self.length}, normalize={self.normalize!r})"

    def _build_request[Request: Message](self, request_type: type[Request], /, **fields: Any) -> Request:
        """Return a request for this collection, with `fields` set as by `set_fields`."""
        return set_fields(request_type(), collection=self.name, **fields)

    def _create_context(self, request: Any, other: Any = None, query: Any = None) -> QueryContext:
        return QueryContext(cast("CollectionHandle", self), request, other, query)

    def _run_query(self, method: str, request: Any, other: Any = None) -> tuple[QueryResponse, QueryContext]:
        """Call an RPC that streams `Answer` messages, and return the arguments of its result's constructor."""
        responses = self.transport.stream(method, request, self.database.progress)
        is_anytime = hasattr(request, "pairing") and request.pairing.method == types.METHOD_PROJECTION
        return receive_response(self.transport, responses, is_anytime), self._create_context(request, other)

    def _resolve_collection(self, other: Self | str) -> Self:
        """Return the collection that the argument `other` refers to, which must be in the same store."""
        if isinstance(other, str):
            return type(self)(self.database, fetch_settings(self.database.transport, other))
        if not isinstance(other, CollectionBase):
            raise InvalidInput(f"`other` must be a collection or its name, got {other!r}")
        if other.transport.store != self.transport.store:
            raise InvalidInput(f"collection {other.name!r} is in another store: export it, and add it to this store")
        if other is not self and fetch_settings(self.database.transport, other.name).uuid != other.uuid:
            raise NotFound(f"the collection {other.name!r} was deleted, and its name now belongs to another collection")
        return other

    def _get_shape_ids(self, shapes: Shape | int | Iterable[Shape | int]) -> list[int]:
        """Return the ids for the argument `shapes`: a shape of this store, an id, or an iterable of these."""
        ids, shape_objects = [], []
        for shape in shapes if isinstance(shapes, Iterable) and not isinstance(shapes, str | bytes) else [shapes]:
            if isinstance(shape, Shape):
                if shape.store != self.transport.store:
                    raise InvalidInput(f"{shape!r} is in another store")
                ids.append(shape.id)
                shape_objects.append(shape)
            elif isinstance(shape, Integral) and not isinstance(shape, bool) and abs(int(shape)) < 1 << 63:
                ids.append(int(shape))
            else:
                raise InvalidInput(
                    f"`shapes` must be shapes or their ids, got {shape!r:.40}; "
                    "pass a condition as where=, and a path as images="
                )
        if shape_objects:
            self.transport.call("Ping", api.PingRequest())  # Updates the session, in case the server has restarted.
            verify_shapes(self.transport, shape_objects)
        return ids
