"""The state of one run of the UI."""

import hashlib
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from shapedex.collection import Collection
from shapedex.database import Database
from shapedex.ui.add_job import AddFunction, AddJob
from shapedex.ui.parameters import Parameters, build_condition
from shapedex_proto.common.errors import InvalidInput, NotFound, PermissionDenied

type Json = dict[str, Any]

_MAX_QUERY_IMAGES = 4


class Edit(NamedTuple):
    """A stored edit."""

    description: str
    undo: Callable[[], object] | None
    """None once the edit was undone."""
    shape_id: int | None = None
    """The shape that was edited, or the first of them."""
    collection_name: str = ""


class CatalogEntry(NamedTuple):
    id: int
    """The `collection_id` of the collection's rows in the store's tables."""
    metadata_keys: list[str]


@dataclass
class Session:
    db: Database
    upload_directory: Path
    """Stores the files that are added from the browser."""
    is_read_only: bool = False
    shows_originals: bool = False
    """Whether a page may be read from its original file outside `upload_directory`."""
    job: AddJob | None = None
    """The running or the last add."""
    edits: dict[str, Edit] = field(default_factory=dict)
    """The latest edits in order, by the request ids that the browser generated."""
    write_lock: threading.Lock = field(default_factory=threading.Lock)
    _query_images: dict[str, bytes] = field(default_factory=dict)
    _write_permissions: dict[str, bool] = field(default_factory=dict)

    def get_collection(self, parameters: Parameters) -> Collection:
        return self.db.collection(parameters.get_text("collection"))

    def get_writable_collection(self, parameters: Parameters) -> Collection:
        if not self.can_write(collection := self.get_collection(parameters)):
            raise PermissionDenied(f"the collection {collection.name!r} is open read-only")
        return collection

    def can_write(self, collection: Collection) -> bool:
        """Return whether to offer edits. A server still checks its token at each write."""
        if self.is_read_only:
            return False
        if collection.uuid not in self._write_permissions:
            try:
                collection.delete(where="false", dry_run=True)
                self._write_permissions[collection.uuid] = True
            except PermissionDenied:
                self._write_permissions[collection.uuid] = False
        return self._write_permissions[collection.uuid]

    def read_catalog_entry(self, collection: Collection) -> CatalogEntry:
        if not (rows := self.db.sql("SELECT id, metadata_types FROM collections WHERE name = ?", [collection.name])):
            raise NotFound(f"the collection {collection.name!r} was deleted")
        return CatalogEntry(rows[0][0], list(rows[0][1]))

    def build_where(self, collection: Collection, parameters: Parameters) -> str | None:
        """Return the `where` argument for the filter in `parameters`."""
        return build_condition(parameters) and build_condition(
            parameters, self.read_catalog_entry(collection).metadata_keys
        )

    def get_last_edit(self) -> Json | None:
        """Return the request id, description and collection name of the last edit that can be undone."""
        for request_id, edit in reversed(self.edits.copy().items()):
            if edit.undo:
                return {"id": request_id, "description": edit.description, "collection": edit.collection_name}
        return None

    def start_add(self, collection: Collection, add_files: AddFunction, view: str = "add") -> AddJob:
        """Start an `AddJob` with these arguments, unless one is running."""
        with self.write_lock:
            if self.job and self.job.is_running:
                raise InvalidInput("another add is running: wait for it, or cancel it")
            self.job = AddJob(collection, add_files, view)
            return self.job

    def cache_query_image(self, content: bytes) -> str:
        """Cache `content` in memory, evicting the oldest image if necessary, and return its digest."""
        digest = hashlib.sha256(content).hexdigest()
        others = [item for item in self._query_images.items() if item[0] != digest]
        self._query_images = dict([*others, (digest, content)][-_MAX_QUERY_IMAGES:])
        return digest

    def get_query_image(self, digest: str) -> bytes:
        if (content := self._query_images.get(digest)) is None:
            raise NotFound("the query image is no longer in memory: choose it again")
        return content
