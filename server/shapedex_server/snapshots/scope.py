"""A view of the engine that is restricted to a token's scope.

A handler accesses data only by a collection's name or through a cursor. Here the first is checked and the second is
filtered, so every handler enforces the scope with no further code.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from shapedex_proto.common.errors import PermissionDenied
from shapedex_server.runtime.execution import Executor
from shapedex_server.snapshots.engine import Engine
from shapedex_server.snapshots.images import ImageTable
from shapedex_server.snapshots.shapes import ShapeTable
from shapedex_server.store.database import Cursor, Store
from shapedex_server.store.scope import restrict_cursor
from shapedex_server.store.settings import CollectionSettings


class Proxy:
    """Shares all attributes of `_target`, so that inherited methods use its state but call the proxy's overrides."""

    _target: Any

    def __getattr__(self, name: str) -> Any:
        return getattr(self._target, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._target, name, value)


class ScopedEngine(Proxy, Engine):
    """A view of `engine`, for one call, in which only the collections named in `scope` exist."""

    scope: frozenset[str]

    def __init__(self, engine: Engine, scope: frozenset[str]) -> None:
        vars(self).update(_target=engine, scope=scope, store=_ScopedStore(engine.store, self.list_collections))

    def check_access(self, name: str) -> None:
        """Raise `PermissionDenied` unless the collection `name`, whether or not it exists, is in the scope."""
        if name not in self.scope:
            raise PermissionDenied(f"the token's scope does not include the collection {name!r}")

    def list_collections(self) -> list[CollectionSettings]:
        return [settings for settings in self._target.list_collections() if settings.name in self.scope]

    def get_settings(self, name: str) -> CollectionSettings:
        self.check_access(name)
        return super().get_settings(name)

    # Snapshots and the list of collections are shared by all calls, so they are loaded from the unfiltered store.

    def get_shapes(self, name: str, executor: Executor, in_id_order: bool = False) -> ShapeTable:
        return self._target.get_shapes(self.get_settings(name).name, executor, in_id_order)

    def get_images(self, name: str, executor: Executor) -> ImageTable:
        return self._target.get_images(self.get_settings(name).name, executor)

    def _reload_settings(self, name: str) -> None:
        self._target._reload_settings(name)


class _ScopedStore(Proxy, Store):
    def __init__(self, store: Store, list_collections: Callable[[], list[CollectionSettings]]) -> None:
        vars(self).update(_target=store, _list_collections=list_collections)

    @contextmanager
    def open_cursor(self) -> Iterator[Cursor]:
        with self._target.open_cursor() as cursor:
            restrict_cursor(cursor, [settings.id for settings in self._list_collections()])
            yield cursor

    def open_write_transaction(self, frees_space: bool = False) -> Any:
        """Return an unfiltered transaction. A write is to one collection, whose settings passed the scope check."""
        return self._target.open_write_transaction(frees_space)
