"""Grayscale images: conversion from a raster, cropping of uniform borders, resampling and blurring."""

import math
from functools import lru_cache

import cv2
import numpy as np

from shapedex_server.readers.raster import Raster
from shapedex_server.runtime.jit import compile_kernel, to_readonly

_MAX_SAMPLE_COUNT = 2**19  # A larger raster is subsampled; a thumbnail pixel still averages at least 40 samples.
_BORDER_TOLERANCE = 16  # The intensity variation within a uniform border: the ringing of a low-quality JPEG.
_MIN_CONTENT_SIZE = 5  # Content with a shorter bounding box, in pixels, is noise.
_MARGIN_FRACTION = 0.12  # The margin that preserves the content's outline, relative to its longer side.
_MAX_MIDTONE_FRACTION = 0.1  # The fraction of a bilevel image that may be neither background nor foreground.
_MAX_DARK_INTENSITY = 200  # Transparency becomes white if the mean opaque intensity is at most this, else black.
_BLUR_TRUNCATION = 2.5  # The radius of the Gaussian filter, in standard deviations.


def convert_to_grayscale(raster: Raster) -> np.ndarray:
    """Return the luma of `raster` as `(height, width)` uint8, subsampled if `raster` is large."""
    stride = _get_sampling_stride(raster)
    luma = rows = raster.pixels[::stride]
    if rows.ndim == 3:  # Whole rows are converted, which is faster than gathering their samples first.
        _compute_luma(to_readonly(rows).ravel(), (luma := np.empty(rows.shape[:2], np.uint8)).ravel())
    luma = np.ascontiguousarray(luma[:, ::stride])
    if raster.alpha is None:
        return luma
    alpha = raster.alpha[::stride, ::stride].astype(np.uint16)
    premultiplied = luma * alpha
    background = 0 if premultiplied.sum() > _MAX_DARK_INTENSITY * alpha.sum() else 255
    return ((premultiplied + background * (255 - alpha) + 127) // 255).astype(np.uint8)


def crop_raster(raster: Raster, region: tuple[slice, slice]) -> Raster:
    """Return the `(rows, columns)` `region` of `raster`, without copying."""
    return Raster(raster.pixels[region], None if raster.alpha is None else raster.alpha[region])


def crop_to_content(raster: Raster, image: np.ndarray) -> tuple[np.ndarray, int, int]:
    """Reduce the uniform border of `image`, which is `convert_to_grayscale(raster)`, to a narrow margin.

    A bilevel image with a narrower margin is padded, so that its whole outline is visible. Return the result, and the
    x and y of its top left corner in the pixels of `raster`.
    """
    background = int(image[0, 0])
    is_background = cv2.inRange(image, (background - _BORDER_TOLERANCE,), (background + _BORDER_TOLERANCE,))
    left, top, width, height = cv2.boundingRect(cv2.bitwise_not(is_background))
    if max(width, height) < _MIN_CONTENT_SIZE:
        return image, 0, 0
    margin = min(math.ceil(max(width, height) * _MARGIN_FRACTION), min(width, height) + _MIN_CONTENT_SIZE)
    y, x, bottom, right = max(top - margin, 0), max(left - margin, 0), top + height + margin, left + width + margin
    content, stride = image[y:bottom, x:right], _get_sampling_stride(raster)
    if stride > 1 and 4 * content.size < image.size:  # Sample the region again with a smaller stride.
        region = crop_raster(raster, np.s_[y * stride : bottom * stride, x * stride : right * stride])
        content, region_x, region_y = crop_to_content(region, convert_to_grayscale(region))
        return content, x * stride + region_x, y * stride + region_y
    padding = y - top + margin, max(bottom - len(image), 0), x - left + margin, max(right - image.shape[1], 0)
    if not any(padding) or not _is_bilevel(image):
        return content, x * stride, y * stride
    padded = cv2.copyMakeBorder(content, *padding, cv2.BORDER_CONSTANT, value=background)
    return padded, (left - margin) * stride, (top - margin) * stride


def resize_image(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """Resample a 2-D uint8 `image` to `(height, width)` with an antialiasing triangle filter."""
    for row_count in (height, width):
        resized = np.empty((row_count, image.shape[1]), np.uint8)
        _resize_columns(to_readonly(image), np.zeros(image.shape[1], np.float32), resized)
        image = cv2.transpose(resized)
    return image


def blur_image(image: np.ndarray, sigma: float, output: np.ndarray | None = None) -> np.ndarray:
    """Return the Gaussian blur of a 2-D float32 `image` with replicated borders, optionally in `output`."""
    weights = _get_gaussian_weights(sigma)
    return cv2.sepFilter2D(image, -1, weights, weights, output, borderType=cv2.BORDER_REPLICATE)


@lru_cache
def _get_gaussian_weights(sigma: float) -> np.ndarray:
    return cv2.getGaussianKernel(2 * math.ceil(_BLUR_TRUNCATION * sigma) + 1, sigma, cv2.CV_32F)


def _is_bilevel(image: np.ndarray) -> bool:
    """Return whether at least three corners have one intensity, and nearly all pixels have it or one other."""
    background = int(image[0, 0])
    if sum(abs(int(image[corner]) - background) <= _BORDER_TOLERANCE for corner in [(0, -1), (-1, 0), (-1, -1)]) < 2:
        return False
    contrast = np.abs(image[:: len(image) // 32 + 1, :: image.shape[1] // 32 + 1].astype(np.int16) - background)
    is_midtone = (contrast > _BORDER_TOLERANCE) & (contrast < contrast.max() - _BORDER_TOLERANCE)
    return bool(np.count_nonzero(is_midtone) < _MAX_MIDTONE_FRACTION * is_midtone.size)


def _get_sampling_stride(raster: Raster) -> int:
    return math.ceil(math.sqrt(math.prod(raster.pixels.shape[:2]) / _MAX_SAMPLE_COUNT))


@compile_kernel
def _compute_luma(rgb: np.ndarray, luma: np.ndarray) -> None:
    # ITU-R BT.601 weights, in 256ths. OpenCV rounds differently, and a query must reproduce the stored signature.
    for i in range(luma.size):
        luma[i] = np.uint16(77 * rgb[3 * i] + 150 * rgb[3 * i + 1] + 29 * rgb[3 * i + 2] + 128) >> 8


@compile_kernel
def _resize_columns(image: np.ndarray, sums: np.ndarray, output: np.ndarray) -> None:
    # OpenCV has no antialiasing triangle filter, and Pillow's takes four times as long.
    scale = len(image) / len(output)
    radius = max(scale, 1.0)
    for row in range(len(output)):
        centre, total_weight = (row + 0.5) * scale - 0.5, np.float32(0)
        for y in range(max(math.ceil(centre - radius), 0), min(math.floor(centre + radius) + 1, len(image))):
            weight = np.float32(1 - abs(y - centre) / radius)
            total_weight += weight
            for x in range(len(sums)):
                sums[x] += weight * np.float32(image[y, x])
        gain = np.float32(1 / total_weight)
        for x in range(len(sums)):
            output[row, x], sums[x] = np.int32(sums[x] * gain + np.float32(0.5)), 0
