"""Small JPEGs of pages and figures, so that results can be shown after the originals have moved.

Each is reduced by an integer factor, which is much cheaper than resizing. Reports derive the factor from the sizes.
"""

import io
import math
from collections.abc import Sequence

import numpy as np
from PIL import Image

from shapedex_server.copy_detection.figure_descriptors import get_thumbnail_box
from shapedex_server.readers.raster import Raster
from shapedex_server.runtime.geometry import Box

_MAX_PAGE_SIDE, _MAX_PLATE_SIDE, _MAX_CROP_SIDE = 256, 768, 192
_MIN_FIGURE_SIDE = 96  # A figure of at least this size on its page's thumbnail needs no crop.
_JPEG_QUALITY = 75
_BACKGROUND = "#d6d6d6"  # Replaces transparency, and contrasts with both black and white figures.


def make_thumbnails(raster: Raster, boxes: Sequence[Box]) -> tuple[bytes, list[bytes | None]]:
    """Return a JPEG of `raster`, and a crop of each of `boxes`, in pixels, that is too small on it; otherwise None."""
    image = flatten_alpha(raster)
    factor = math.ceil(max(image.size) / (_MAX_PLATE_SIDE if len(boxes) > 1 else _MAX_PAGE_SIDE))
    figures = [_encode_crop(image, box) if _needs_crop(box, factor) else None for box in boxes]
    return _encode_jpeg(image, factor), figures


def make_figure_thumbnail(raster: Raster, box: Box) -> bytes:
    return _encode_crop(flatten_alpha(raster), box)


def recrop_thumbnail(page_jpeg: bytes, page_size: tuple[int, int], crop_jpeg: bytes, crop_box: Box, box: Box) -> bytes:
    """Return a crop of the figure at `box`, without the page's file.

    The pixels are from `crop_jpeg`, the crop of the figure at `crop_box`, and beyond it from the page's thumbnail
    `page_jpeg`. `page_size` is the page's `(width, height)`.
    """
    (left, top, width, height), factor = get_thumbnail_box(box), _compute_crop_factor(box)
    size, page = (math.ceil(width / factor), math.ceil(height / factor)), Image.open(io.BytesIO(page_jpeg))
    page_factor, crop = round(max(page_size) / max(page.size)), Image.open(io.BytesIO(crop_jpeg))
    extent = np.array([left, top, left + size[0] * factor, top + size[1] * factor]) / page_factor
    fill = _compute_border_colour(crop)
    figure = page.transform(size, Image.Transform.EXTENT, extent.tolist(), Image.Resampling.BICUBIC, fillcolor=fill)
    crop_left, crop_top, crop_width, crop_height = get_thumbnail_box(crop_box)
    resized = crop.resize((max(round(crop_width / factor), 1), max(round(crop_height / factor), 1)))
    figure.paste(resized, (round((crop_left - left) / factor), round((crop_top - top) / factor)))
    return _encode_jpeg(figure, 1)


def flatten_alpha(raster: Raster) -> Image.Image:
    image = Image.fromarray(raster.pixels)
    if raster.alpha is None:
        return image
    background = Image.new(image.mode, image.size, _BACKGROUND)
    background.paste(image, mask=Image.fromarray(raster.alpha))
    return background


def _needs_crop(box: Box, page_factor: int) -> bool:
    return max(box[2:]) < _MIN_FIGURE_SIDE * page_factor and _compute_crop_factor(box) < page_factor


def _compute_crop_factor(box: Box) -> int:
    return math.ceil(max(get_thumbnail_box(box)[2:]) / _MAX_CROP_SIDE)


def _encode_crop(image: Image.Image, box: Box) -> bytes:
    left, top, width, height = get_thumbnail_box(box)
    clipped = max(left, 0), max(top, 0), min(left + width, image.width), min(top + height, image.height)
    figure = image.crop(clipped)
    if figure.size != (width, height):
        extended = Image.new(image.mode, (width, height), _compute_border_colour(figure))
        extended.paste(figure, (clipped[0] - left, clipped[1] - top))
        figure = extended
    return _encode_jpeg(figure, _compute_crop_factor(box))


def _compute_border_colour(image: Image.Image) -> tuple[int, ...]:
    """Return the median colour along the edges, as an estimate of the background."""
    width, height = image.size
    edges = (0, 0, width, 1), (0, height - 1, width, height), (0, 0, 1, height), (width - 1, 0, width, height)
    border = np.concatenate([np.asarray(image.crop(edge)).reshape(-1, len(image.getbands())) for edge in edges])
    return tuple(np.sort(border, axis=0)[len(border) // 2].tolist())


def _encode_jpeg(image: Image.Image, factor: int) -> bytes:
    buffer = io.BytesIO()
    (image.reduce(factor) if factor > 1 else image).save(buffer, "JPEG", quality=_JPEG_QUALITY)
    return buffer.getvalue()
