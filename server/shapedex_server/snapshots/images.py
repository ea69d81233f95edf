"""The images of a snapshot: their identities, and the index of their signatures and descriptors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from shapedex_server.copy_detection.descriptors import DESCRIPTOR_BYTES
from shapedex_server.copy_detection.image_index import ImageIndex
from shapedex_server.runtime.append_only import AppendOnlyTable
from shapedex_server.signatures.cortical_model import SIGNATURE_LENGTH
from shapedex_server.store.database import Store
from shapedex_server.store.images import Signatures, read_signatures
from shapedex_server.store.settings import CollectionSettings


@dataclass(frozen=True)
class ImageTable:
    """Rows are images in the order of their ids, each followed by its figures. Deleted rows are masked."""

    settings: CollectionSettings
    index: ImageIndex
    _attributes: AppendOnlyTable
    live_mask: np.ndarray

    @property
    def ids(self) -> np.ndarray:
        return self._attributes.columns[0]

    @property
    def figure_numbers(self) -> np.ndarray:
        """Each row's figure number, or 0 for a whole image."""
        return self._attributes.columns[3]

    def get_attributes(self, row: int) -> tuple[int, str, int, int]:
        """Return the id, path, page and figure number of `row`."""
        id_, path, page, figure_number = (column[row] for column in self._attributes.columns)
        return int(id_), path, int(page), int(figure_number)

    def split_mask(self, mask: np.ndarray | None) -> tuple[np.ndarray | None, np.ndarray | None]:
        """Split a `mask` of rows into whole images and figures. None means all rows, but in the second, no rows."""
        if not (is_figure := self.figure_numbers > 0).any():
            return mask, None
        return (~is_figure, is_figure) if mask is None else (mask & ~is_figure, mask & is_figure)

    def update_rows(self, store: Store, deleted_ids: Sequence[int]) -> ImageTable:
        """Return the table without `deleted_ids`, and with the images stored since it was read."""
        live_mask = self.live_mask & ~np.isin(self.ids, deleted_ids)
        if 2 * np.count_nonzero(live_mask) <= len(live_mask):
            return load_images(store, self.settings)
        with store.open_cursor() as cursor:
            rows = read_signatures(cursor, self.settings.id, after=int(self.ids[-1]))
        if not len(rows.ids):
            return replace(self, live_mask=live_mask)
        index, attributes = self.index.extend(*_to_index_columns(rows)), self._attributes.extend(rows[:4])
        return ImageTable(self.settings, index, attributes, np.r_[live_mask, np.ones(len(rows.ids), np.bool_)])


def load_images(store: Store, settings: CollectionSettings) -> ImageTable:
    """Read a collection's images from `store`."""
    with store.open_cursor() as cursor:
        rows = read_signatures(cursor, settings.id, after=0)
    index = ImageIndex(*_to_index_columns(rows))
    return ImageTable(settings, index, AppendOnlyTable(rows[:4]), np.ones(len(rows.ids), np.bool_))


def _to_index_columns(rows: Signatures) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    signatures, is_image = np.zeros((len(rows.ids), SIGNATURE_LENGTH), np.int32), rows.figures == 0
    signatures[is_image] = np.reshape(rows.signatures[is_image].tolist(), (-1, SIGNATURE_LENGTH))
    descriptors = np.frombuffer(bytearray().join(rows.views), np.uint8).reshape(-1, DESCRIPTOR_BYTES)
    return signatures, descriptors, np.asarray(rows.blank, np.bool_)
