"""The row and result types of image queries."""

import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from shapedex.results.base import Column, ListResult, MetadataKeys, QueryContext
from shapedex_proto.v1 import distinct_images_pb2 as distinct_api
from shapedex_proto.v1 import service_pb2 as api
from shapedex_proto.v1 import types_pb2 as types


class Dropped(NamedTuple):
    """The components of a page that were rejected for one reason."""

    reason: str
    number: int
    boxes: np.ndarray
    """`(n, 4)` `x, y, width, height` of some or all of them, in pixels."""


class Image(NamedTuple):
    """One page of a stored file."""

    id: int
    image: str
    """The absolute path."""
    page: int
    width: int | None
    """In pixels. None for a file of outlines or series."""
    height: int | None
    metadata: dict[str, Any]
    blank: bool
    shape_ids: list[int]
    dropped: list[Dropped]
    thumbnail: bytes
    """A JPEG, if it was requested."""

    @classmethod
    def from_message(cls, image: types.Image) -> Image:
        dropped = [Dropped(entry.reason, entry.count, np.reshape(entry.boxes, (-1, 4))) for entry in image.dropped]
        size, metadata = (image.width or None, image.height or None), json.loads(image.metadata or "{}")
        shape_ids = list(image.shape_ids)
        return cls(image.id, image.path, image.page, *size, metadata, image.blank, shape_ids, dropped, image.thumbnail)


class Images(list[Image]):
    """Stored pages, ordered by id."""

    next_page_token: str | None = None
    """The `page_token` of the next page of the listing, or None if there is none."""


class ImageMatch(NamedTuple):
    """An image and its similarity score."""

    image: str
    """The absolute path."""
    score: float
    """Identical images score 1."""
    page: int
    id: int
    figure: int | None = None
    """If the query matches one figure of a plate, the number in that shape's name."""

    @classmethod
    def from_message(cls, match: api.ImageMatch) -> ImageMatch:
        return cls(match.path, match.score, match.page, match.id, match.figure or None)


class DuplicateGroup(NamedTuple):
    """An image and its copies."""

    centre: ImageMatch
    members: list[ImageMatch]
    """Each with its score against the centre, best first."""

    @property
    def images(self) -> list[str]:
        """The paths of the centre and the members."""
        return [match.image for match in (self.centre, *self.members)]


class ImageMatches(ListResult[ImageMatch]):
    """The images most similar to a query, best first."""

    def __init__(self, response: api.SimilarImagesResponse, origin: QueryContext, threshold: float | None) -> None:
        self._rows, self.origin = list(map(ImageMatch.from_message, response.matches)), origin
        self.approximate, self.threshold = response.approximate, threshold
        self.blank = response.blank
        """Whether the query has too little contrast to be compared."""

    @property
    def scores(self) -> np.ndarray:
        """The float64 score of each match."""
        return np.array([match.score for match in self._rows], np.float64)

    def columns(self, keys: MetadataKeys = None) -> dict[str, Column]:
        figures = [f"#{match.figure}" if match.figure else None for match in self._rows]
        return _build_image_columns(self._rows) | {"figure": figures, "score": self.scores}


class Duplicates(ListResult[DuplicateGroup]):
    """Groups of copies, largest first. The table has one row for each member."""

    is_truncated = False  # There is no default `k`.

    def __init__(self, responses: Iterable[api.DuplicatesResponse], origin: QueryContext) -> None:
        self._rows, self.origin = [], origin
        self.blank: list[ImageMatch] = []
        """The images that have too little contrast to be compared, and are therefore in no group."""
        for response in responses:
            self._rows += [
                DuplicateGroup(ImageMatch.from_message(group.centre), list(map(ImageMatch.from_message, group.members)))
                for group in response.groups
            ]
            self.blank += map(ImageMatch.from_message, response.blank)
            self.approximate, self.threshold = response.approximate, response.threshold

    def columns(self, keys: MetadataKeys = None) -> dict[str, Column]:
        members = [member for group in self._rows for member in group.members]
        return {
            "group": np.repeat(np.arange(1, len(self) + 1), [len(group.members) for group in self._rows]),
            **_build_image_columns([group.centre for group in self._rows for _ in group.members], "centre_"),
            **_build_image_columns(members),
            "score": np.array([member.score for member in members], np.float64),
        }


class MarkedImage(NamedTuple):
    """One side of a pair that is marked as not duplicates."""

    id: int | None
    """The id of a stored image with this content, or None if there is none at present."""
    image: str | None
    """The absolute path of that image."""
    page: int
    digest: str
    """The SHA-256 of the file."""


class NotDuplicatePair(NamedTuple):
    """Two images that are not duplicates, in no particular order."""

    image: MarkedImage
    other_image: MarkedImage


class NotDuplicatePairs(ListResult[NotDuplicatePair]):
    """The pairs of images that a user marked as not duplicates."""

    def __init__(self, responses: Iterable[distinct_api.ListNotDuplicatesResponse], origin: QueryContext) -> None:
        def parse_image(image: distinct_api.MarkedImage) -> MarkedImage:
            return MarkedImage(image.id or None, image.path or None, image.page, image.digest)

        pairs, self.origin = (pair for response in responses for pair in response.pairs), origin
        self._rows = [NotDuplicatePair(parse_image(pair.image), parse_image(pair.other_image)) for pair in pairs]

    def columns(self, keys: MetadataKeys = None) -> dict[str, Column]:
        return {
            prefix + name: [getattr(pair[side], name) for pair in self._rows]
            for side, prefix in enumerate(("", "other_"))
            for name in MarkedImage._fields
        }


def _build_image_columns(matches: Sequence[ImageMatch], prefix: str = "") -> dict[str, Column]:
    return {
        f"{prefix}id": np.array([match.id for match in matches], np.int64),
        f"{prefix}image": [match.image for match in matches],
        f"{prefix}page": np.array([match.page for match in matches], np.int32),
    }
