"""The row types that the store writes and reads."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from shapedex_server.runtime.geometry import Box


class ShapeRows(NamedTuple):
    """New shapes, as columns. Strings, outlines and thumbnails are object arrays, with None for missing values."""

    names: np.ndarray
    metadata: np.ndarray
    """JSON objects, as text."""
    measures: np.ndarray
    """`MEASURES` records."""
    words: np.ndarray
    sax_errors: np.ndarray
    series: np.ndarray
    pose: np.ndarray
    outlines: np.ndarray
    thumbnails: np.ndarray
    confidences: np.ndarray
    """float64, from 0 to 1."""
    pixel_sizes: np.ndarray
    """float64, in mm; NaN if unknown."""
    scale_inputs: np.ndarray
    """`(n, 2)` float64: the pixel sizes from `set_scale` and from the add, or NaN."""
    extents: np.ndarray
    """`(n, 4)` float64 `EXTENT_COLUMNS`, in pixels; NaN if unknown."""
    review_reasons: np.ndarray
    segmentation_methods: np.ndarray
    external_ids: np.ndarray

    def take(self, indices: np.ndarray) -> ShapeRows:
        """Return the rows at `indices`, which are integers or a boolean mask."""
        return ShapeRows._make(column[indices] for column in self)


class ShapeAttributes(NamedTuple):
    """The fields that results show of stored shapes, as columns. Strings are object arrays, with "" for NULL."""

    ids: np.ndarray
    names: np.ndarray
    images: np.ndarray
    metadata: np.ndarray
    words: np.ndarray
    measures: np.ndarray
    confidences: np.ndarray
    pixel_sizes: np.ndarray
    extents: np.ndarray
    review_reasons: np.ndarray
    segmentation_methods: np.ndarray
    external_ids: np.ndarray

    @classmethod
    def from_rows(cls, rows: ShapeRows, ids: np.ndarray, paths: np.ndarray) -> ShapeAttributes:
        """Return the attributes of `rows`, which have the int64 `ids` and are from the files at `paths`."""
        columns = rows._asdict() | {"ids": ids, "images": paths}
        for name in ("metadata", "review_reasons", "segmentation_methods", "external_ids"):
            columns[name] = np.where(columns[name].astype(np.bool_), columns[name], "")
        return cls._make(columns[name] for name in cls._fields)


@dataclass
class ImageRow:
    """One page of a file."""

    path: str
    page: int = 1
    width: int | None = None
    height: int | None = None
    id: int = 0
    metadata: str | None = None
    thumbnail: bytes | None = None
    blank: bool = False
    shape_ids: Sequence[int] = ()
    dropped: list[dict[str, Any]] = field(default_factory=list)
    source: str = ""
    digest: str = ""
    file_size: int = 0
    traced_with: str | None = None
    metadata_by_name: str | None = None
    signature: np.ndarray | None = None
    view: bytes = b""
    figure_views: dict[int, bytes] = field(default_factory=dict)


class StoredFile(NamedTuple):
    """A file as it was last added from one source."""

    source: str
    digest: str
    traced_with: str | None
    """None if a page could not be read."""
    image_ids: list[int]
    pages: list[int]
    dropped_count: int
    """The number of components or items of the file that did not become shapes."""
    other_sources: list[str]
    """The sources that added an identical file at the same path."""

    def has_source(self, source: str) -> bool:
        return source == self.source or source in self.other_sources


class Thumbnail(NamedTuple):
    """A JPEG that shows one shape: a crop with the figure's box, or the page's thumbnail with the page's box."""

    image_id: int
    jpeg: bytes
    is_crop: bool
    box: Box


def to_object_array(values: Sequence[Any]) -> np.ndarray:
    """Return a one-dimensional object array, even if `values` are arrays of equal length."""
    return np.fromiter(values, object, len(values))
