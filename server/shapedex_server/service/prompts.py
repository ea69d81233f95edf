"""Validation of a point or box prompt, and selection of the pixels that it is applied to."""

import hashlib
from functools import lru_cache

import numpy as np

from shapedex_proto.common.errors import InvalidInput, LimitExceeded
from shapedex_proto.v1 import annotations_pb2 as api
from shapedex_server.ingest.thumbnails import flatten_alpha
from shapedex_server.readers.content import Records
from shapedex_server.readers.read import read_content
from shapedex_server.segmentation.prompts import Prompt, PromptableImage, segment_prompt
from shapedex_server.store.rows import ImageRow

MAX_POINT_COUNT = 256

_MAX_IMAGE_SIDE = 4096


def trace_prompt(message: api.Prompt, image: ImageRow | None, previous_outline: np.ndarray | None) -> np.ndarray:
    """Return the `(m, 2)` outline that `message` indicates on `image`, as a correction of `previous_outline` if any."""
    if not (image and image.width and image.height and image.thumbnail):
        raise InvalidInput("`positive_points`, `negative_points` and `box` need a shape that came from an image")
    size = image.width, image.height
    prompt = _decode_prompt(message, size, previous_outline)
    if message.content and hashlib.sha256(message.content).hexdigest() != image.digest:
        raise InvalidInput(f"`content` must be the file that was stored as {image.path}")
    source = (message.content, image.path, image.page) if message.content else (image.thumbnail, "thumbnail.jpg", 1)
    return segment_prompt(_load_image(*source, size), prompt)


def _decode_prompt(message: api.Prompt, size: tuple[int, int], previous_outline: np.ndarray | None) -> Prompt:
    point_messages = [*message.positive_points, *message.negative_points]
    if len(point_messages) > MAX_POINT_COUNT:
        raise LimitExceeded(f"a prompt may have at most {MAX_POINT_COUNT} points, got {len(point_messages)}")
    points = np.array([(point.x, point.y) for point in point_messages]).reshape(-1, 2)
    if not (is_inside := ((points >= 0) & (points <= size)).all(axis=1)).all():
        raise InvalidInput(
            f"each point must be an (x, y) in its image, which is {size[0]} × {size[1]} pixels, "
            f"got {tuple(points[~is_inside][0].tolist())}"
        )
    corners = None
    if len(message.box) == 4 and np.isfinite(message.box).all():
        corners = np.clip(np.reshape(message.box, (2, 2)).cumsum(axis=0), 0, size)
    if message.box and (corners is None or (corners[1] - corners[0] < 1).any()):
        raise InvalidInput(
            f"`box` must be (x, y, width, height) and overlap its image, which is {size[0]} × {size[1]} pixels, "
            f"got {tuple(message.box)}"
        )
    if corners is None and not message.positive_points and (previous_outline is None or not len(points)):
        raise InvalidInput("a prompt needs `positive_points` or a `box`")
    return Prompt(points, np.arange(len(points)) < len(message.positive_points), corners, previous_outline)


@lru_cache(maxsize=2)  # Consecutive prompts usually share a page, and encoding it takes seconds.
def _load_image(content: bytes, path: str, page: int, size: tuple[int, int]) -> PromptableImage:
    pages = read_content(content, path)
    assert not isinstance(pages, Records), "a file that has a thumbnail is an image"
    image = flatten_alpha(pages[page - 1]).convert("RGB")
    image.thumbnail((_MAX_IMAGE_SIDE, _MAX_IMAGE_SIDE))
    return PromptableImage(np.asarray(image), np.array(size, float))
