"""The row and result types of annotation listings."""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from shapedex.results.base import Column, ListResult, MetadataKeys, QueryContext
from shapedex.shape import Box
from shapedex_proto.v1 import annotations_pb2 as api


class Annotation(NamedTuple):
    """The user-entered data of one figure, or of one entire page."""

    id: int
    image: str | None
    """The path of its file; for an orphan, the last one that it had."""
    page: int | None
    name: str | None
    """The name of its shape. None for an entire page."""
    shape_id: int | None
    """The id of its shape, even a deleted one. None for an entire page, and for an orphan."""
    box: Box | None
    """The `(x, y, width, height)` of its figure, in pixels."""
    metadata: dict[str, Any]
    """A value of None removes its key from the shape."""
    outline: np.ndarray | None
    """The corrected or added outline: `(m, 2)` float64 `x, y`."""
    pixel_size: float | None
    """In mm."""
    is_added: bool
    is_confirmed: bool
    is_rejected: bool
    is_orphaned: bool
    store: str
    """The identity of its store."""

    @classmethod
    def from_message(cls, message: api.Annotation, store: str) -> Annotation:
        values: dict[str, Any] = {field.name: value for field, value in message.ListFields()} | {
            "box": tuple(message.box) or None,
            "metadata": json.loads(message.metadata_json),
            "outline": np.array([(point.x, point.y) for point in message.outline.points])
            if message.outline.points
            else None,
            "store": store,
        }
        return cls._make(values.get(name, False if name.startswith("is_") else None) for name in cls._fields)

    @property
    def kinds(self) -> list[str]:
        """Any of "metadata", "scale", "corrected", "added", "confirmed" and "deleted"."""
        is_present = {
            "metadata": bool(self.metadata),
            "scale": self.pixel_size is not None,
            "corrected": self.outline is not None and not self.is_added,
            "added": self.is_added,
            "confirmed": self.is_confirmed,
            "deleted": self.is_rejected,
        }
        return [kind for kind, is_set in is_present.items() if is_set]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Annotation):
            return NotImplemented
        without_outlines = (tuple(annotation._replace(outline=None)) for annotation in (self, other))
        return tuple.__eq__(*without_outlines) and np.array_equal(self.outline, other.outline)  # type: ignore[arg-type]

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        subject = f"name={self.name!r}" if self.name else f"image={self.image!r}, page={self.page}"
        return f"Annotation(id={self.id}, {subject}, kinds={self.kinds}, metadata={self.metadata})"


class Annotations(ListResult[Annotation]):
    """Annotations in the order of their ids."""

    def __init__(self, responses: Iterable[api.ListAnnotationsResponse], origin: QueryContext) -> None:
        self.origin, store = origin, origin.collection.transport.store
        self._rows = [
            Annotation.from_message(message, store) for response in responses for message in response.annotations
        ]

    def columns(self, keys: MetadataKeys = None) -> dict[str, Column]:
        boxes = np.array([row.box or [np.nan] * 4 for row in self._rows], np.float64).reshape(-1, 4)
        return {
            "id": np.array([row.id for row in self._rows], np.int64),
            "image": [row.image for row in self._rows],
            "page": [row.page for row in self._rows],
            "figure": [row.name for row in self._rows],
            "shape_id": [row.shape_id for row in self._rows],
            "kinds": [", ".join(row.kinds) for row in self._rows],
            "metadata": [json.dumps(row.metadata, ensure_ascii=False) if row.metadata else None for row in self._rows],
            "pixel_size": np.array([row.pixel_size for row in self._rows], np.float64),
            **dict(zip(("x", "y", "width", "height"), boxes.T, strict=True)),
            "is_orphaned": np.array([row.is_orphaned for row in self._rows], np.bool_),
        }
