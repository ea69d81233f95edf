"""One collection as of one commit. A snapshot is immutable; applying a write returns the next one."""

from dataclasses import dataclass, field

import numpy as np

from shapedex_server.snapshots.images import ImageTable
from shapedex_server.snapshots.shapes import ShapeTable, to_columns
from shapedex_server.store.database import Cursor, Store
from shapedex_server.store.rows import ShapeRows
from shapedex_server.store.settings import CollectionSettings


@dataclass
class WriteTransaction:
    """A write in progress: its cursor, and the changes to apply to the collection's snapshot after the commit."""

    cursor: Cursor
    settings: CollectionSettings
    added: tuple[ShapeRows, np.ndarray, np.ndarray] | None = None
    """New rows, their ids and their images' paths."""
    deleted: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    updated_ids: list[int] = field(default_factory=list)
    """Shapes whose attributes changed, such as their metadata or path."""
    replaced_ids: list[int] = field(default_factory=list)
    """Shapes whose outline changed, or that were restored under their old id."""
    added_images: bool = False
    deleted_images: list[int] = field(default_factory=list)
    relabelled: bool = False


@dataclass(frozen=True)
class Snapshot:
    """Each table is None until a query needs it, so an image query does not load the shapes, nor the reverse."""

    shapes: ShapeTable | None = None
    images: ImageTable | None = None

    def apply_write(self, store: Store, write: WriteTransaction) -> Snapshot:
        """Return the snapshot that follows the committed `write` to `store`."""
        if write.relabelled:
            return Snapshot()
        shapes, images = self.shapes, self.images
        if shapes and len(write.deleted):
            shapes = shapes.delete_rows(write.deleted)
        if shapes and write.added:
            shapes = shapes.append_rows(*to_columns(*write.added))
        if shapes and write.replaced_ids:
            shapes = shapes.replace_rows(np.unique(write.replaced_ids))
        if shapes and write.updated_ids:
            shapes = shapes.update_attributes(np.unique(write.updated_ids))
        if images and (write.added_images or write.deleted_images):
            images = images.update_rows(store, write.deleted_images)
        return Snapshot(shapes, images)
