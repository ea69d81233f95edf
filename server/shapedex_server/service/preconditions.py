"""The checks that precede every handler: the identities that a client expects, and the enum values of its request."""

from functools import cache
from typing import Any

from shapedex_proto.common.errors import InvalidInput, NotFound, StoreError
from shapedex_server.snapshots.engine import Engine


def check_store_identity(engine: Engine, identity: str) -> None:
    """Raise if `identity`, an earlier `PingResponse.store`, is that of another store. An empty string passes."""
    # Only the store's id is compared: a restarted container may have another host name.
    if identity and identity.partition("@")[0] != engine.identity.partition("@")[0]:
        raise StoreError("the server's store has been replaced since this connection was opened: connect again")


def check_collection_identity(engine: Engine, identity: str) -> None:
    """Raise if the name in `identity`, "UUID NAME", belongs to another collection. An empty string passes."""
    if not identity:
        return
    uuid, _, name = identity.partition(" ")
    try:
        settings = engine.get_settings(name)
    except NotFound:  # The handler reports this.
        return
    if settings.uuid != uuid:
        raise NotFound(
            f"the collection {name!r} was deleted, and its name now belongs to another: get it from the database again"
        )


def validate_enums[Request](request: Request) -> Request:
    """Return `request`, or raise if an enum field has a number that is unknown, which protobuf preserves."""
    message: Any = request
    for field in _find_enum_fields(message.DESCRIPTOR):
        if field.has_presence and not message.HasField(field.name):
            continue
        for value in getattr(message, field.name) if field.is_repeated else [getattr(message, field.name)]:
            if field.message_type:
                validate_enums(value)
            elif value not in field.enum_type.values_by_number:
                names = ", ".join(field.enum_type.values_by_name)
                raise InvalidInput(f"`{field.name}` must be one of {names}, got {value}")
    return request


@cache
def _find_enum_fields(descriptor: Any) -> list[Any]:
    """Return the fields of `descriptor` that are enums, or are this protocol's messages and contain enums."""
    return [
        field
        for field in descriptor.fields
        if field.enum_type or (_is_own_message(field.message_type) and _find_enum_fields(field.message_type))
    ]


def _is_own_message(descriptor: Any) -> bool:
    """Exclude maps, and google.protobuf.Struct, which is recursive."""
    return descriptor and descriptor.full_name.startswith("shapedex.") and not descriptor.GetOptions().map_entry
