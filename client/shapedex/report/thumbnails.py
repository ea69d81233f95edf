"""Raster images for reports: a figure cropped from its thumbnail and aligned, or a preview of a query image."""

import io
import math

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageOps

from shapedex.report.geometry import TILE_SIZE, SimilarityTransform

_IMAGE_SIZE, _MASK_SIZE = 224, 56  # Pixels per side.
_FEATHER_FILTER = ImageFilter.BoxBlur(3)
_BACKGROUND_OPACITY = 0.3
_JPEG_QUALITY = 80
_PREVIEW_FORMATS = ("JPEG", "PNG", "TIFF", "GIF", "BMP", "WEBP", "PPM")


def compute_thumbnail_extent(jpeg: bytes, width: float, height: float) -> tuple[int, int]:
    """Return the width and height that the thumbnail `jpeg` covers, in pixels of its `width` × `height` original."""
    with Image.open(io.BytesIO(jpeg), formats=["JPEG"]) as thumbnail:
        reduction = _compute_reduction_factor(thumbnail, width, height)
        return thumbnail.width * reduction, thumbnail.height * reduction


def render_figure(jpeg: bytes, box: tuple[float, ...], transform: SimilarityTransform, outline: np.ndarray) -> bytes:
    """Return a square JPEG of a figure on its tile. The background is faded, so that an untraced part remains visible.

    Args:
        jpeg: A thumbnail that contains the figure.
        box: The `(x, y, width, height)` that the thumbnail covers, in image pixels.
        transform: Maps image pixels to tile coordinates.
        outline: `(m,)` complex vertices in tile coordinates.
    """
    with Image.open(io.BytesIO(jpeg), formats=["JPEG"]) as source:
        thumbnail, reduction = source.convert("RGB"), _compute_reduction_factor(source, *box[2:])
    # An affine warp does not antialias, so downsample first.
    if (downsampling := round(TILE_SIZE / (_IMAGE_SIZE * reduction * abs(transform.factor)))) > 1:
        thumbnail, reduction = thumbnail.reduce(min(downsampling, max(thumbnail.size))), reduction * downsampling
    corners = (transform.apply_inverse(np.array([0, TILE_SIZE, 1j * TILE_SIZE])) - complex(*box[:2])) / reduction
    figure_mask = Image.new("L", (_MASK_SIZE, _MASK_SIZE))
    ImageDraw.Draw(figure_mask).polygon((outline * (_MASK_SIZE / TILE_SIZE)).view(float).tolist(), fill=255)
    page_mask = _warp_square(Image.new("L", thumbnail.size, 255), corners, _MASK_SIZE)
    is_background = np.asarray(page_mask) > np.asarray(figure_mask)
    pixels = np.asarray(_warp_square(thumbnail, corners, _MASK_SIZE))[is_background]
    background = tuple(np.median(pixels, axis=0).astype(int).tolist()) if len(pixels) else (255, 255, 255)
    figure_weight, page_weight = (np.asarray(mask.filter(_FEATHER_FILTER)) / 255 for mask in (figure_mask, page_mask))
    opacity = np.clip(np.maximum(6 * figure_weight, _BACKGROUND_OPACITY * (2 * page_weight - 1)), 0, 1)
    tile = Image.new("RGB", (_IMAGE_SIZE, _IMAGE_SIZE), background)
    alpha = Image.fromarray((255 * opacity).astype(np.uint8)).resize(tile.size, Image.Resampling.BILINEAR)
    tile.paste(_warp_square(thumbnail, corners, _IMAGE_SIZE, background), mask=alpha)
    return _encode_jpeg(tile)


def render_preview(content: bytes) -> bytes:
    """Return a small JPEG of the image file `content`, or `b""` for a format that only the server decodes."""
    try:
        with Image.open(io.BytesIO(content), formats=_PREVIEW_FORMATS) as source:
            source.draft("RGB", (_IMAGE_SIZE, _IMAGE_SIZE))
            image = ImageOps.exif_transpose(source)
            if image.mode[0] in "IF":  # `convert` would clip 16-bit and floating-point values.
                values = np.nan_to_num(np.asarray(image, np.float32))
                image = Image.fromarray(np.interp(values, (values.min(), values.max()), (0, 255)).astype(np.uint8))
            preview = image.convert("RGBA")
    except OSError, ValueError, Image.DecompressionBombError:
        return b""
    preview.thumbnail((_IMAGE_SIZE, _IMAGE_SIZE))
    return _encode_jpeg(Image.alpha_composite(Image.new("RGBA", preview.size, "lightgrey"), preview).convert("RGB"))


def _compute_reduction_factor(thumbnail: Image.Image, width: float, height: float) -> int:
    """Return the integer factor by which `thumbnail` was reduced. Its last row and column may be partial blocks."""
    return math.ceil(max(width, height) / max(thumbnail.size))


def _warp_square(image: Image.Image, corners: np.ndarray, size: int, fill: tuple[int, ...] | int = 0) -> Image.Image:
    """Resample the square of `image` whose top-left, top-right and bottom-left vertices are `corners`."""
    origin, (x_step, y_step) = corners[0], (corners[1:] - corners[0]) / size
    matrix = (x_step.real, y_step.real, origin.real, x_step.imag, y_step.imag, origin.imag)
    resampling = Image.Resampling.BICUBIC if size == _IMAGE_SIZE else Image.Resampling.NEAREST
    return image.transform((size, size), Image.Transform.AFFINE, matrix, resampling, fillcolor=fill)


def _encode_jpeg(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=_JPEG_QUALITY, optimize=True)
    return buffer.getvalue()
