"""Conversion of Pillow images and sample arrays of any bit depth to a `Raster` in sRGB, with square pixels."""

import io
from dataclasses import replace
from functools import lru_cache
from itertools import chain, product

import cv2
import numpy as np
from PIL import Image, ImageCms

from shapedex_server.readers.limits import MAX_PIXELS, check_limit
from shapedex_server.readers.raster import Raster

HIGH_DEPTH_MODES = frozenset({"I", "F", "I;16", "I;16L", "I;16B", "I;16N"})
WHITE_LEVELS = (1, 255, 4095, 65535)  # Of unit floats or masks, 8 bits, 12-bit cameras and 16 bits.
MIN_RANGE_FRACTION = 1 / 4  # Samples that span this fraction of the white level retain 64 levels without stretching.
CHUNK_SAMPLES = 1 << 22  # Converted at a time, so that no temporary copy of a large scan is allocated.
ICC_COLOUR_SPACE_MODES = {b"RGB ": "RGB", b"GRAY": "L"}
MAX_SQUARE_ERROR = 0.005  # Resolutions that differ by less than this fraction differ only by rounding.
MAX_ASPECT_RATIO = 16  # A larger ratio between the two resolutions indicates an unset or corrupt tag.


def convert_to_raster(image: Image.Image, icc_profile: bytes | None = None) -> Raster:
    """Convert the decoded `image`, of any mode, to a raster in sRGB. `icc_profile` describes its colours, if given."""
    alpha = None
    if image.mode in HIGH_DEPTH_MODES:
        samples, transparent_value = np.asarray(image), image.info.get("transparency")
        pixels = convert_to_uint8(samples)
        if transparent_value is not None:
            alpha = (samples != transparent_value) * np.uint8(255)
    elif image.mode == "CMYK" and icc_profile and (transform := _build_srgb_transform(icc_profile, "CMYK")):
        return create_raster(_copy_pixels(transform.apply(image), "RGB"), None)
    else:
        mode = "L" if image.mode in ("1", "L", "LA") or _has_gray_palette(image) else "RGB"
        if image.has_transparency_data:
            image = image if image.mode == f"{mode}A" else image.convert(f"{mode}A")
            alpha = _copy_pixels(image.getchannel("A"), "L")
        pixels = _copy_pixels(image, mode)
    return create_raster(apply_colour_profile(pixels, icc_profile), alpha)


def create_raster(pixels: np.ndarray, alpha: np.ndarray | None) -> Raster:
    """Return a raster without redundant channels: equal colour channels become one, and opaque alpha None.

    Args:
        pixels: uint8, `(height, width)`, `(height, width, 1)` or `(height, width, 3)`.
        alpha: `(height, width)` uint8, or None.
    """
    if pixels.ndim == 3 and _is_gray(pixels[::16, ::16]) and _is_gray(pixels):
        pixels = pixels[..., 0]
    alpha = None if alpha is None or alpha.min() == 255 else np.ascontiguousarray(alpha)
    return Raster(np.ascontiguousarray(pixels), alpha)


def apply_colour_profile(pixels: np.ndarray, icc_profile: bytes | None) -> np.ndarray:
    """Convert uint8 `pixels`, as `create_raster` takes them, from `icc_profile` to sRGB.

    A profile that is absent, corrupt, equivalent to sRGB or for another colour space leaves them unchanged.
    """
    profile_mode = ICC_COLOUR_SPACE_MODES.get(icc_profile[16:20]) if icc_profile else None
    if not icc_profile or not profile_mode or not (transform := _build_srgb_transform(icc_profile, profile_mode)):
        return pixels
    if pixels.ndim == 2 or pixels.shape[2] == 1 or profile_mode == "L":
        levels = Image.frombytes("L", (256, 1), bytes(range(256))).convert(profile_mode)
        return np.asarray(transform.apply(levels))[0, :, 1][pixels]
    result = np.empty(pixels.shape, np.uint8)
    row_count = max(1, CHUNK_SAMPLES // pixels.shape[1])
    for top in range(0, len(pixels), row_count):
        result[top : top + row_count] = np.asarray(transform.apply(Image.fromarray(pixels[top : top + row_count])))
    return result


@lru_cache(maxsize=8)
def _build_srgb_transform(icc_profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return the transform of `mode` pixels to sRGB, or None if it is invalid or changes no level by more than 2."""
    try:
        source, target = ImageCms.ImageCmsProfile(io.BytesIO(icc_profile)), ImageCms.createProfile("sRGB")
        # LittleCMS's one-pixel cache is not thread-safe.
        transform = ImageCms.buildTransform(source, target, mode, "RGB", flags=ImageCms.Flags.NOCACHE)
    except ImageCms.PyCMSError, OSError, ValueError:
        return None
    probe = Image.frombytes("RGB", (512, 1), bytes(chain(*product(range(10, 256, 35), repeat=3)))).convert(mode)
    difference = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(difference).max() > 2 else None


def resample_to_square_pixels(raster: Raster, aspect_ratio: float) -> Raster:
    """Upsample the coarser axis of `raster`, whose stored pixels are `aspect_ratio` times as wide as they are high."""
    if raster.orientation > 4:
        aspect_ratio = 1 / aspect_ratio
    if not 1 + MAX_SQUARE_ERROR < max(aspect_ratio, 1 / aspect_ratio) <= MAX_ASPECT_RATIO:
        return raster
    height, width = raster.pixels.shape[:2]
    size = round(width * max(aspect_ratio, 1)), round(height * max(1 / aspect_ratio, 1))
    check_limit(size[0] * size[1], MAX_PIXELS, "square pixels on a page")
    import cv2

    alpha = None if raster.alpha is None else cv2.resize(raster.alpha, size)
    return replace(raster, pixels=cv2.resize(raster.pixels, size), alpha=alpha, original_shape=(height, width))


def resample_labels(labels: np.ndarray, raster: Raster) -> np.ndarray:
    """Resample `(height, width)` `labels` to square pixels, if they have the size that `raster` had before it was."""
    if labels.shape != raster.original_shape:
        return labels
    sizes = zip(labels.shape, raster.pixels.shape, strict=False)
    return labels[np.ix_(*(((np.arange(new) + 0.5) * old / new).astype(int) for old, new in sizes))]


def apply_orientation(samples: np.ndarray, orientation: int) -> np.ndarray:
    """Return a view of `(height, width, ...)` `samples` in display orientation, for an EXIF `orientation` of 1 to 8."""
    if orientation in (5, 6, 7, 8):
        samples = samples.swapaxes(0, 1)
    return samples[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def convert_to_uint8(samples: np.ndarray) -> np.ndarray:
    """Convert `(height, width[, channels])` integer or float `samples` to uint8 of the same shape.

    Samples that span MIN_RANGE_FRACTION of one of WHITE_LEVELS are scaled by that level, and so equal their 8-bit
    encoding. Others are stretched from their minimum to their maximum. Non-finite values become black.
    """
    if samples.dtype.kind == "f" and not (is_finite := np.isfinite(samples)).all():
        samples = np.where(is_finite, samples, samples[is_finite].min() if is_finite.any() else 0)
    low, high = _compute_robust_range(samples)
    white = next((level for level in WHITE_LEVELS if low >= 0 and high <= level), None)
    if white is None or not (high - low >= white * MIN_RANGE_FRACTION or _has_8_bit_levels(samples, white)):
        return _scale_samples(samples, low, 255 / (high - low) if high > low else 0.0, 0.5)
    if samples.dtype.kind == "f" or white == 1:
        return _scale_samples(samples, 0, 255 / white, 0.5)
    if samples.dtype == np.uint16 and white == 65535:
        return np.right_shift(samples, 8, out=np.empty(samples.shape, np.uint8), casting="unsafe")
    return _scale_samples(samples, 0, 256 / (white + 1), 0.0)  # The high 8 bits, as Pillow decodes 16-bit colour.


def _compute_robust_range(samples: np.ndarray) -> tuple[float, float]:
    """Return the extremes that two adjacent pixels both reach, which excludes hot and dead sensor pixels."""
    if samples.shape[1] > 1:
        left, right = samples[:, :-1], samples[:, 1:]
        low, high = float(np.maximum(left, right).min()), float(np.minimum(left, right).max())
        if low < high:
            return low, high
    return float(samples.min()), float(samples.max())


def _has_8_bit_levels(samples: np.ndarray, white: int) -> bool:
    """Return whether `samples` are 8-bit values scaled to `white`. For 255, any small integers would qualify."""
    levels = samples[:: max(1, samples.size // CHUNK_SAMPLES)].astype(np.float64) * (255 / white)
    return bool(white != 255 and np.ptp(levels) > 0.5 and np.abs(levels - np.rint(levels)).max() < 1e-3)


def _scale_samples(samples: np.ndarray, black_level: float, gain: float, rounding_offset: float) -> np.ndarray:
    result = np.empty(samples.shape, np.uint8)
    row_count = max(1, CHUNK_SAMPLES // samples[0].size)
    for top in range(0, len(samples), row_count):
        chunk = (samples[top : top + row_count].astype(np.float64) - black_level) * gain + rounding_offset
        result[top : top + row_count] = chunk.clip(0, 255, out=chunk)
    return result


def _copy_pixels(image: Image.Image, mode: str) -> np.ndarray:
    """Return the pixels of `image` in `mode`. Pillow's export doubles the memory, so it is done in chunks."""
    row_count = max(1, CHUNK_SAMPLES // image.width)
    if image.height <= row_count:
        if (image.mode, mode) == ("P", "L"):  # A gray palette. Pillow would compute the luma of every pixel.
            levels = bytes((image.getpalette() or [])[::3]).ljust(256, b"\0")
            return cv2.LUT(np.asarray(image), np.frombuffer(levels, np.uint8))
        return np.asarray(image if image.mode == mode else image.convert(mode))
    result = np.empty((image.height, image.width, 3) if mode == "RGB" else (image.height, image.width), np.uint8)
    for top in range(0, image.height, row_count):
        chunk = image.crop((0, top, image.width, min(top + row_count, image.height)))
        result[top : top + row_count] = _copy_pixels(chunk, mode)
    return result


def _has_gray_palette(image: Image.Image) -> bool:
    palette = image.getpalette() if image.mode == "P" else None
    return palette is not None and palette[0::3] == palette[1::3] == palette[2::3]


def _is_gray(pixels: np.ndarray) -> bool:
    return all(np.array_equal(pixels[..., 0], pixels[..., channel]) for channel in range(1, pixels.shape[2]))
