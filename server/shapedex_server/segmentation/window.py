"""The mapping between an image and the working array that is segmented."""

import math
from dataclasses import dataclass, replace
from itertools import product

import cv2
import numpy as np
from numpy.typing import ArrayLike

from shapedex_proto.common.errors import InvalidInput
from shapedex_server.runtime.geometry import Box

_ORIENTATION_SAMPLE_COUNT = 32


@dataclass(frozen=True)
class Window:
    """A rectangle of an image, which is downsampled by `factor`, then flipped, then transposed."""

    left: int
    top: int
    width: int
    height: int
    factor: int = 1
    flip_x: bool = False
    flip_y: bool = False
    transpose: bool = False

    @classmethod
    def from_region(cls, image_shape: tuple[int, ...], region: Box | None) -> Window:
        """Return the window of `region`, or of all of an image of `image_shape`, which is `(height, width, …)`."""
        height, width = image_shape[:2]
        if region is None:
            return cls(0, 0, width, height)
        left, top = max(math.floor(region[0]), 0), max(math.floor(region[1]), 0)
        right, bottom = min(math.ceil(region[0] + region[2]), width), min(math.ceil(region[1] + region[3]), height)
        if left >= right or top >= bottom:
            raise InvalidInput(f"`region` {region} lies outside the image, which is {width} × {height}")
        return cls(left, top, right - left, bottom - top)

    @property
    def shape(self) -> tuple[int, int]:
        """The height and width of the working array."""
        height, width = self.height // self.factor, self.width // self.factor
        return (width, height) if self.transpose else (height, width)

    def crop_image(self, image: np.ndarray) -> np.ndarray:
        """Return a view of the window's rectangle in `image`."""
        return image[self.top : self.top + self.height, self.left : self.left + self.width]

    def get_oriented_view(self, image: np.ndarray) -> np.ndarray:
        """Return a view of the window's rectangle in `image`, flipped and transposed but not downsampled."""
        flipped = self.crop_image(image)[:: -1 if self.flip_y else 1, :: -1 if self.flip_x else 1]
        return flipped.swapaxes(0, 1) if self.transpose else flipped

    def canonicalize_orientation(self, pixels: np.ndarray) -> Window:
        """Return this window in the one of its 8 orientations in which a sample of `pixels` sorts first.

        All rotations by 90° and reflections of an image then have the same working array, and so the same outlines.
        """
        sample = self.crop_image(pixels)
        for axis in 0, 1:
            indices = np.arange(_ORIENTATION_SAMPLE_COUNT) * sample.shape[axis] // (2 * _ORIENTATION_SAMPLE_COUNT)
            sample = sample.take(np.append(indices, ~indices[::-1]), axis)
        rectangle = self.left, self.top, self.width, self.height
        windows = [Window(*rectangle, 1, *flags) for flags in product((False, True), repeat=3)]
        return min(windows, key=lambda window: (window.shape, window._orient_array(sample).tobytes()))

    def limit_pixels(self, max_pixel_count: float) -> Window:
        """Return this window downsampled by the smallest factor that leaves at most `max_pixel_count` pixels."""
        return self.downsample_pixels(math.ceil(math.sqrt(self.width * self.height / max_pixel_count)))

    def downsample_pixels(self, factor: int) -> Window:
        """Return this window downsampled by `factor`, without any incomplete working pixels."""
        factor = min(factor, self.width, self.height)
        if factor == 1:
            return self
        extra_x, extra_y = self.width % factor, self.height % factor
        left, top = self.left + (extra_x if self.flip_x else 0), self.top + (extra_y if self.flip_y else 0)
        return replace(
            self, left=left, top=top, width=self.width - extra_x, height=self.height - extra_y, factor=factor
        )

    def extract_array(self, image: np.ndarray) -> np.ndarray:
        """Return the working array of a uint8 `image`."""
        array, size = self.crop_image(image), (self.width // self.factor, self.height // self.factor)
        return self._orient_array(array if self.factor == 1 else cv2.resize(array, size, interpolation=cv2.INTER_AREA))

    def to_image_coordinates(self, points: np.ndarray) -> np.ndarray:
        """Map `(m, 2)` `x, y` in the working array to the image. A polygon's winding is preserved."""
        return self._map_points(points[::-1] if self.flip_x ^ self.flip_y ^ self.transpose else points)

    def to_image_boxes(self, bounds: ArrayLike) -> list[Box]:
        """Map `(n, 4)` left, top, right, bottom in the working array to `(x, y, width, height)` in the image."""
        corners = self._map_points(np.reshape(bounds, (-1, 2, 2)))
        return list(map(tuple, np.hstack([corners.min(axis=1), np.ptp(corners, axis=1)]).tolist()))

    def _map_points(self, points: np.ndarray) -> np.ndarray:
        scale = -self.factor if self.flip_x else self.factor, -self.factor if self.flip_y else self.factor
        offset = self.left + self.flip_x * self.width, self.top + self.flip_y * self.height
        return (points[..., ::-1] if self.transpose else points) * scale + offset

    def _orient_array(self, array: np.ndarray) -> np.ndarray:
        array = cv2.flip(array, 1) if self.flip_x else array
        array = cv2.flip(array, 0) if self.flip_y else array
        return cv2.transpose(array) if self.transpose else array
