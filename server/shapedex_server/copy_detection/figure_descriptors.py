"""Descriptors of the figures on a plate, with which a crop of one figure is matched to its plate."""

import math

import numpy as np

from shapedex_server.copy_detection.descriptors import compute_record, is_blank
from shapedex_server.copy_detection.grayscale import convert_to_grayscale, crop_raster, crop_to_content
from shapedex_server.readers.raster import Raster
from shapedex_server.runtime.geometry import Box

MAX_FIGURE_COUNT = 200
"""Only a plate's largest figures are described, so that a scan of thousands of seeds does not store 5 kB for each."""

_MARGIN_FRACTION = 0.1  # Of the longer side of a figure's bounding box.
_MIN_FIGURE_SIZE = 24  # A figure with a shorter bounding box, in pixels, cannot be distinguished from similar ones.
_MAX_SINGLE_FIGURE_FRACTION = 0.25  # A crop with a larger fraction of the area matches the whole image's descriptor.


def compute_figure_descriptors(raster: Raster, boxes: dict[int, Box]) -> dict[int, bytes]:
    """Return `DESCRIPTOR_DTYPE` records by figure number, for the `boxes` (by figure number) on `raster`."""
    max_area = _MAX_SINGLE_FIGURE_FRACTION * math.prod(raster.pixels.shape[:2])
    if len(boxes) == 1 and math.prod(get_thumbnail_box(*boxes.values())[2:]) > max_area:
        return {}
    sizes = {number: size for number, box in boxes.items() if (size := max(box[2:])) >= _MIN_FIGURE_SIZE}
    numbers = sorted(sizes, key=lambda number: -sizes[number])[:MAX_FIGURE_COUNT]
    crops = (crop_figure(raster, boxes[number]) for number in numbers)
    records = (compute_record(crop_to_content(crop, convert_to_grayscale(crop))[0]) for crop in crops)
    return {number: record.tobytes() for number, record in zip(numbers, records, strict=True) if not is_blank(record)}


def get_thumbnail_box(box: Box) -> tuple[int, int, int, int]:
    """Return `box` with a margin, rounded outwards to whole pixels. It may extend beyond the page."""
    x, y, width, height = box
    margin = _MARGIN_FRACTION * max(width, height)
    left, top = math.floor(x - margin), math.floor(y - margin)
    return left, top, math.ceil(x + width + margin) - left, math.ceil(y + height + margin) - top


def crop_figure(raster: Raster, box: Box) -> Raster:
    """Return the region of `raster` from which the figure in `box` is described."""
    left, top, width, height = get_thumbnail_box(box)
    return crop_raster(raster, np.s_[max(top, 0) : top + height, max(left, 0) : left + width])
