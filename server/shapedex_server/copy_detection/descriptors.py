"""The descriptor that is stored for each image, from which its copies are detected."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from shapedex_server.copy_detection.grayscale import convert_to_grayscale, crop_to_content, resize_image
from shapedex_server.copy_detection.keypoints import KEYPOINT_COUNT, PATTERN_SHAPE, detect_keypoints
from shapedex_server.readers.raster import Raster
from shapedex_server.signatures.cortical_model import INPUT_SIZE, compute_signature

_THUMBNAIL_PIXEL_COUNT = 64 * 48
_MIN_THUMBNAIL_SIDE = 16  # An aspect ratio above 12 is therefore reduced to 12.
_MAX_UPSAMPLING_FACTOR = 8

DESCRIPTOR_DTYPE = np.dtype(
    [
        ("keypoints", "<f4", (KEYPOINT_COUNT, 3)),  # (x, y, scale); unused rows are zero
        ("upsampling_factor", "<f4"),  # thumbnail pixels per image pixel along an axis, at least 1
        ("height", "<i2"),
        ("width", "<i2"),
        ("patterns", "i1", (KEYPOINT_COUNT, *PATTERN_SHAPE)),
        ("thumbnail", "u1", (_THUMBNAIL_PIXEL_COUNT,)),
    ]
)
"""The layout of `ImageDescriptor.view`. It is part of the store format, so a change needs a migration."""
DESCRIPTOR_BYTES = DESCRIPTOR_DTYPE.itemsize

# An image is blank when the Laplacian of its thumbnail exceeds rounding noise at too few pixels.
_MAX_NOISE_LAPLACIAN = 6
_MIN_DETAIL_PIXEL_COUNT = 16


@dataclass(frozen=True)
class ImageDescriptor:
    """One row of the `signatures` table."""

    signature: np.ndarray
    """`(50,)` int32: the cortical model's pulse and edge counts."""

    view: bytes
    """One `DESCRIPTOR_DTYPE` record: a grayscale thumbnail and its keypoints."""

    blank: bool
    """Whether the image is too uniform to be distinguished from other uniform images."""


def compute_raster_descriptor(raster: Raster) -> ImageDescriptor:
    """Return the signature and the copy detection record of `raster`."""
    image = convert_to_grayscale(raster)
    record = compute_record(crop_to_content(raster, image)[0])
    signature = compute_signature(resize_image(image, INPUT_SIZE, INPUT_SIZE))
    return ImageDescriptor(signature, record.tobytes(), is_blank(record))


def is_blank(record: np.void) -> bool:
    """Return whether the thumbnail of a `DESCRIPTOR_DTYPE` `record` is too uniform to be distinguished from others."""
    laplacian = cv2.Laplacian(get_record_thumbnail(record), cv2.CV_16S)[1:-1, 1:-1]
    return bool(np.count_nonzero(np.abs(laplacian) > _MAX_NOISE_LAPLACIAN) < _MIN_DETAIL_PIXEL_COUNT)


def compute_record(image: np.ndarray) -> np.void:
    """Return the `DESCRIPTOR_DTYPE` record of a 2-D uint8 `image`."""
    thumbnail = resize_image(image, *_get_thumbnail_shape(*image.shape))
    keypoints, patterns = detect_keypoints(thumbnail)
    record = np.zeros(1, DESCRIPTOR_DTYPE)[0]
    record["height"], record["width"] = thumbnail.shape
    record["upsampling_factor"] = min(max(math.sqrt(thumbnail.size / image.size), 1), _MAX_UPSAMPLING_FACTOR)
    record["thumbnail"][: thumbnail.size] = thumbnail.ravel()
    record["keypoints"][: len(keypoints)], record["patterns"][: len(keypoints)] = keypoints, patterns
    return record


def get_record_thumbnail(record: np.void) -> np.ndarray:
    """Return the `(height, width)` uint8 thumbnail of a `DESCRIPTOR_DTYPE` `record`."""
    height, width = int(record["height"]), int(record["width"])
    return record["thumbnail"][: height * width].reshape(height, width)


def _get_thumbnail_shape(height: int, width: int) -> tuple[int, int]:
    short_side, long_side = sorted((height, width))
    new_short_side = max(int(math.sqrt(_THUMBNAIL_PIXEL_COUNT * short_side / long_side)), _MIN_THUMBNAIL_SIDE)
    new_long_side = min(round(new_short_side * long_side / short_side), _THUMBNAIL_PIXEL_COUNT // new_short_side)
    return (new_short_side, new_long_side) if height <= width else (new_long_side, new_short_side)
