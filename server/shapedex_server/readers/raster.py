"""The decoded page that the readers pass to segmentation and copy detection."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Raster:
    """One page of an image, in display orientation, with 8 bits per channel.

    Attributes:
        pixels: C-contiguous uint8, `(height, width)` if grayscale or `(height, width, 3)` if RGB. May be read-only.
        alpha: `(height, width)` uint8, or None if every pixel is opaque.
        page: The 1-based page number.
        orientation: The EXIF orientation, 1 to 8, that was applied to the stored pixels.
        pixel_size: The side of a pixel in mm if the file is calibrated, or else None.
        original_shape: The `(height, width)` before non-square pixels were resampled, or None if they were square.
    """

    pixels: np.ndarray
    alpha: np.ndarray | None = None
    page: int = 1
    orientation: int = 1
    pixel_size: float | None = None
    original_shape: tuple[int, ...] | None = None
