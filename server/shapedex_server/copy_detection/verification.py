"""Verification that two stored images are copies, on their colour thumbnails.

A descriptor's thumbnail is grayscale, with about 64 pixels a side, so it shows neither colour nor a catalogue number.
The JPEG thumbnail that is stored with every image has 256 or 768 pixels on its longer side.
"""

import io
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from shapedex_server.copy_detection.crop_search import find_crop_transforms
from shapedex_server.copy_detection.descriptors import compute_record, get_record_thumbnail
from shapedex_server.copy_detection.differences import (
    compute_chroma,
    correlate_values,
    extract_detail,
    has_content_difference,
)
from shapedex_server.copy_detection.grayscale import crop_to_content
from shapedex_server.copy_detection.registration import RESAMPLING_SIGMA, preprocess_image, register_images
from shapedex_server.copy_detection.similarity import (
    build_scaling_transform,
    compute_scale,
    is_plausible,
    match_records,
    score_transform,
)
from shapedex_server.readers.raster import Raster

_MIN_TRANSFORM_SCORE = 0.7  # Unrelated photographs score at most 0.4.
_SCORE_MARGIN = 0.1  # Transforms whose copy score is within this of the best one are verified.
_MAX_ASPECT_RATIO_CHANGE = 1.15  # For a rotation or reflection of the whole frame.
_MAX_CORNER_DISPLACEMENT = 0.05  # Transforms that agree within this fraction of the longer side are the same.
# Errors tie within the first tolerance. Within the second, JPEG artefacts can decide which of them is lower.
_TIE_TOLERANCE, _AMBIGUITY_TOLERANCE = 0.002, 0.02
_REGION_MARGIN, _MIN_REGION_AREA = 4, 64  # In thumbnail pixels.
_BORDER_WIDTH = 3  # Pixels at the boundary of the overlap, which resampling mixes with those outside it.

# Padding is the uniform colour that a rotation or a border adds around the convex region of the original.
_PADDING_TOLERANCE = 20  # In intensity levels: the ringing of a low-quality JPEG.
_MIN_PADDING_FRACTION = 0.001
_MAX_PADDING_EDGE_CORRELATION = 0.6  # If the other image has its edge too, a uniform region is background.
_MIN_OCCLUDED_FRACTION = 0.25
_MAX_GRAYSCALE_CHROMA_RATIO = 0.2  # Between a grayscale copy and its original.
_MIN_EQUAL_SCALE, _MIN_FULL_COVERAGE = 0.97, 0.93


@dataclass(frozen=True)
class StoredImage:
    """The columns of the `images` table from which an image is verified. The thumbnail is decoded on first use."""

    width: int
    height: int
    thumbnail: bytes
    """A JPEG of the image, reduced by an integer factor."""

    @cached_property
    def decoded(self) -> _Thumbnail:
        return _decode_thumbnail(self)


class Verification(NamedTuple):
    """The result of comparing a source image with a target image that has the same content."""

    transform: np.ndarray
    """`(3, 3)`, from the source's outline coordinates to the target's."""
    error: float
    """1 minus the correlation of their detail."""
    is_source_derived: bool
    """Whether the source is the target with padding added or with colour removed, at no higher resolution."""


class _Thumbnail(NamedTuple):
    rgb: np.ndarray
    luma: np.ndarray
    record: np.void
    from_record: np.ndarray  # The transforms from the record's thumbnail to this one, and from this one to the image.
    to_image: np.ndarray
    uniform_border: np.ndarray  # uint8: 1 outside the convex hull of what differs from the corners.
    chroma_deviation: float  # The standard deviation of chroma, plus its rounding error.


def verify_copy(source: StoredImage, target: StoredImage) -> Verification | None:
    """Return how `source` maps onto `target`, which have a high copy score, or None if they differ in content."""
    if source == target:
        return Verification(np.eye(3), 0.0, False)
    results = (
        _verify_transform(source.decoded, target.decoded, each)
        for each in _list_transforms(source.decoded, target.decoded, 0.0)
    )
    return next(filter(None, results), None)


def estimate_image_transforms(source: StoredImage, target: StoredImage) -> list[np.ndarray]:
    """Return the `(3, 3)` affine transforms of (x, y, 1) coordinates from `source` to `target`, best first.

    As in an outline, the first pixel covers the unit square. The list is empty unless the images are copies with the
    same content. It has several transforms if the image is so symmetric that they fit about equally well, except when
    the best is a pure scaling of the frame.
    """
    if source == target:
        return [np.eye(3)]
    first, second = source.decoded, target.decoded

    def rank_transforms(transforms: list[np.ndarray]) -> list[Verification]:
        results = filter(None, (_verify_transform(first, second, transform) for transform in transforms))
        return sorted(results, key=lambda result: result.error)

    ranked = rank_transforms(_list_transforms(first, second, _MIN_TRANSFORM_SCORE)) or rank_transforms(
        find_crop_transforms(first.luma, second.luma, first.to_image[0, 0] / second.to_image[0, 0])
    )
    scaling = np.diag([target.width / source.width, target.height / source.height, 1])
    for result in ranked:
        is_scaling = _is_same_transform(result.transform, scaling, (source.height, source.width))
        if is_scaling and result.error <= ranked[0].error + _TIE_TOLERANCE:
            return [result.transform]
    return [each.transform for each in ranked if each.error <= ranked[0].error + _AMBIGUITY_TOLERANCE]


def list_layout_transforms(source: StoredImage, target: StoredImage) -> list[tuple[np.ndarray, bool]]:
    """Return the transforms under which `target` could be `source` with some of its content changed.

    They are as in `estimate_image_transforms`, but unverified: check each part of interest with `is_same_region`.
    Each is paired with whether it was fitted to the pixels, as opposed to following from the images' sizes.
    """
    first, second = source.decoded, target.decoded
    offset = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])  # From pixel centres to outline coordinates.
    frames = _iter_frame_transforms((source.height, source.width), (target.height, target.width))
    return [
        *([(np.eye(3), False)] if (source.width, source.height) != (target.width, target.height) else []),
        *((offset @ each @ np.linalg.inv(offset), False) for each in frames),
        *(
            (second.to_image @ each @ np.linalg.inv(first.to_image), True)
            for each in _list_transforms(first, second, 0)
        ),
    ]


def is_same_region(source: StoredImage, target: StoredImage, transform: np.ndarray, outline: np.ndarray) -> bool:
    """Return whether the inside of the `(m, 2)` `outline` on `source` has the same content at `transform` on `target`.

    The result is false for a region that is too small on the thumbnails to be compared. No difference is accepted as a
    caption, because a notch or an appendage of a figure resembles one.
    """
    from_thumbnails = source.decoded.to_image, np.linalg.inv(transform) @ target.decoded.to_image
    pixel_size = max(map(compute_scale, from_thumbnails))  # Of the coarser thumbnail, in the pixels of `source`.
    origin = outline.min(0) - _REGION_MARGIN * pixel_size
    points = np.rint((outline - origin) / pixel_size).astype(np.int32)
    mask = cv2.fillPoly(np.zeros(points.max(0)[::-1] + _REGION_MARGIN + 1, np.uint8), [points], (1,))
    if np.count_nonzero(mask) < _MIN_REGION_AREA:
        return False
    from_window, windows = np.array([[pixel_size, 0, origin[0]], [0, pixel_size, origin[1]], [0, 0, 1]]), []
    for image, from_thumbnail in zip((source, target), from_thumbnails, strict=True):
        to_thumbnail = np.linalg.inv(from_thumbnail) @ from_window
        factor = math.ceil(compute_scale(to_thumbnail) - 1e-6)  # Supersampling avoids aliasing.
        enlarged_shape = mask.shape[0] * factor, mask.shape[1] * factor
        enlarged = _warp_image(
            image.decoded.rgb, to_thumbnail @ build_scaling_transform(1 / factor, 1 / factor), enlarged_shape
        )
        windows.append(cv2.resize(enlarged, mask.shape[::-1], interpolation=cv2.INTER_AREA))
    return not has_content_difference(
        windows[0], windows[1], cv2.dilate(mask, np.ones((5, 5), np.uint8)).view(np.bool_), allow_captions=False
    )


def _decode_thumbnail(image: StoredImage) -> _Thumbnail:
    rgb = np.asarray(Image.open(io.BytesIO(image.thumbnail), formats=["JPEG"]).convert("RGB"))
    luma = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    content, left, top = crop_to_content(Raster(luma), luma)
    record = compute_record(content)
    from_record = build_scaling_transform(content.shape[1] / record["width"], len(content) / record["height"])
    from_record[:2, 2] += left, top
    factor = math.ceil(max(image.width, image.height) / max(luma.shape))
    chroma_deviation = float(compute_chroma(rgb[::4, ::4]).std()) + 0.5
    to_image = np.array([[factor, 0, factor / 2], [0, factor, factor / 2], [0, 0, 1]])
    return _Thumbnail(rgb, luma, record, from_record, to_image, _find_uniform_border(luma), chroma_deviation)


def _find_uniform_border(luma: np.ndarray) -> np.ndarray:
    flooded = np.zeros((len(luma) + 2, luma.shape[1] + 2), np.uint8)
    tolerance, flags = (_PADDING_TOLERANCE,), cv2.FLOODFILL_FIXED_RANGE | cv2.FLOODFILL_MASK_ONLY
    for x in (0, luma.shape[1] - 1):
        for y in (0, len(luma) - 1):
            cv2.floodFill(luma, flooded, (x, y), (0,), tolerance, tolerance, flags)
    content = cv2.medianBlur(1 - flooded[1:-1, 1:-1], 5)
    contours = cv2.findContours(content, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    if not contours:
        return np.zeros_like(luma)
    return cv2.fillConvexPoly(np.ones_like(luma), cv2.convexHull(np.concatenate(contours)), (0,))


def _iter_frame_transforms(source_shape: tuple[int, ...], target_shape: tuple[int, ...]) -> Iterator[np.ndarray]:
    """Yield the pure scaling from one frame to the other, and the rotations and reflections that fit its shape."""
    target_size = np.array(target_shape[::-1])
    for axes in ([0, 1], [1, 0]):
        scales = target_size / np.array(source_shape[::-1])[axes]
        for signs in ([1, 1], [-1, 1], [1, -1], [-1, -1]):
            if max(scales) <= _MAX_ASPECT_RATIO_CHANGE * min(scales) or (axes, signs) == ([0, 1], [1, 1]):
                reflection = np.diag([*signs, 1.0])
                reflection[:2, 2] = np.where(np.array(signs) < 0, target_size - 1, 0)
                yield reflection @ build_scaling_transform(*scales)[:, [*axes, 2]]


def _is_same_transform(a: np.ndarray, b: np.ndarray, shape: tuple[int, ...]) -> bool:
    """Return whether two transforms agree at the corners of a `(height, width)` `shape`."""
    displacements = (a - b) @ [[0, shape[1], 0, shape[1]], [0, 0, shape[0], shape[0]], [1, 1, 1, 1]]
    return np.abs(displacements).max() <= _MAX_CORNER_DISPLACEMENT * max(shape) * compute_scale(a)


def _list_transforms(source: _Thumbnail, target: _Thumbnail, min_score: float) -> list[np.ndarray]:
    """Return the distinct transforms between the thumbnails that exceed `min_score` and nearly reach the best score.

    Keypoints can match the wrong figures of a regular grid, so the transforms of the whole frame are tried too.
    """
    to_source_record, to_target_record = np.linalg.inv(source.from_record), np.linalg.inv(target.from_record)
    frame_transforms = _iter_frame_transforms(source.luma.shape, target.luma.shape)
    initial_transforms = [to_target_record @ transform @ source.from_record for transform in frame_transforms]
    candidates = [match_records(source.record, target.record)] + [
        score_transform(source.record, target.record, transform)
        for transform in initial_transforms
        if is_plausible(source.record, target.record, transform)
    ]
    candidates.sort(key=lambda candidate: -candidate[0])
    transforms: list[np.ndarray] = []
    for score, transform in candidates:
        is_new = not any(
            _is_same_transform(transform, each, get_record_thumbnail(source.record).shape) for each in transforms
        )
        if is_new and score > max(min_score, candidates[0][0] - _SCORE_MARGIN):
            transforms.append(transform)
    return [target.from_record @ transform @ to_source_record for transform in transforms]


def _warp_image(
    image: np.ndarray, transform: np.ndarray, shape: tuple[int, ...], border: int = cv2.BORDER_REPLICATE
) -> np.ndarray:
    """Sample `image` at the `transform` of each pixel of a `(height, width)` `shape`."""
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, transform[:2], (shape[1], shape[0]), flags=flags, borderMode=border)


def _find_overlap(image: _Thumbnail, other: _Thumbnail, transform: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return the uint8 mask of the pixels of `image` that `other` covers at `transform`, without padding.

    Also return whether `image` is padded: whether it has a uniform border whose inner edge `other` does not have.
    """
    overlap = _warp_image(np.ones_like(other.luma), transform, image.luma.shape, cv2.BORDER_CONSTANT)
    if np.count_nonzero(image.uniform_border) < _MIN_PADDING_FRACTION * image.luma.size:
        return overlap, False
    edge = cv2.morphologyEx(image.uniform_border, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8)).view(np.bool_)
    other_luma = _warp_image(other.luma, transform, image.luma.shape)
    detail, other_detail = (extract_detail(luma.astype(np.float32))[edge] for luma in (image.luma, other_luma))
    is_padded = (
        correlate_values(detail, other_detail) < _MAX_PADDING_EDGE_CORRELATION and detail.std() > other_detail.std()
    )
    # Padding of nearly the image's own intensity has no clear edge, but it still occludes what `other` shows there.
    is_occluded = cv2.absdiff(image.luma, other_luma)[(overlap & image.uniform_border) > 0] > _PADDING_TOLERANCE
    if is_padded or is_occluded.sum() > _MIN_OCCLUDED_FRACTION * is_occluded.size:
        overlap &= 1 - image.uniform_border
    return overlap, is_padded


def _verify_transform(source: _Thumbnail, target: _Thumbnail, transform: np.ndarray) -> Verification | None:
    """Refine `transform` between two thumbnails, and compare them on the coarser of their pixel grids."""
    step = -1 if compute_scale(transform) < 1 else 1  # Reverses (source, target) into (fixed, moving), and back.
    (fixed, moving), transform = (source, target)[::step], np.linalg.matrix_power(transform, step)
    scale, shape = max(compute_scale(transform), 1), fixed.luma.shape
    preprocessed = preprocess_image(fixed.luma)
    transform, warped = register_images(preprocessed, preprocess_image(moving.luma, scale=scale), transform)
    transforms = transform, cv2.invert(transform)[1]
    overlaps, padding_flags = zip(
        *map(_find_overlap, (fixed, moving), (moving, fixed), transforms, strict=True), strict=True
    )
    mask = overlaps[0] & _warp_image(overlaps[1], transform, shape, cv2.BORDER_CONSTANT)
    mask = cv2.erode(mask, np.ones((2 * _BORDER_WIDTH + 1,) * 2, np.uint8), borderValue=(0,)).view(np.bool_)
    antialiased = cv2.GaussianBlur(moving.rgb, (0, 0), RESAMPLING_SIGMA * math.sqrt(scale**2 - 1) + 0.01)
    if has_content_difference(fixed.rgb, _warp_image(antialiased, transform, shape), mask):
        return None
    error = 1 - correlate_values(extract_detail(preprocessed.pixels)[mask], extract_detail(warped.pixels)[mask])
    image_transform = target.to_image @ transforms[::step][0] @ np.linalg.inv(source.to_image)
    is_source_padded, is_target_padded = padding_flags[::step]
    is_desaturated = source.chroma_deviation < _MAX_GRAYSCALE_CHROMA_RATIO * target.chroma_deviation
    is_derived = (
        (is_source_padded, is_desaturated) > (is_target_padded, False)
        and not (is_source_padded and target.uniform_border.mean() > source.uniform_border.mean())
        and compute_scale(image_transform) >= _MIN_EQUAL_SCALE
        and overlaps[::step][0][source.uniform_border == 0].mean() >= _MIN_FULL_COVERAGE
    )
    return Verification(image_transform, error, is_derived)
