"""Single-page raster formats, decoded by Pillow."""

import io
from contextlib import suppress
from dataclasses import replace

import numpy as np
from PIL import ExifTags, Image

from shapedex_proto.common.errors import InvalidInput, LimitExceeded
from shapedex_server.readers.content import Pages, require_extra, translate_decoder_errors
from shapedex_server.readers.limits import MAX_PIXELS, check_limit
from shapedex_server.readers.pixels import (
    MIN_RANGE_FRACTION,
    apply_colour_profile,
    apply_orientation,
    convert_to_raster,
    convert_to_uint8,
    create_raster,
    resample_to_square_pixels,
)
from shapedex_server.readers.raster import Raster

# An allowlist, because some of Pillow's other plugins, such as EPS, run external programs.
FORMATS = ("PNG", "JPEG", "TIFF", "GIF", "BMP", "DIB", "WEBP", "AVIF", "PPM", "JPEG2000")
HEIF_BRANDS = frozenset({b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1"})
PNG_BIT_DEPTH_OFFSET = 24
SRGB_GAMMA = 2.2
MAX_GAMMA_ERROR = 0.05  # A PNG whose gamma is within this fraction of sRGB's is left unchanged.

# By EXIF orientation. `ImageOps.exif_transpose` would also rewrite the EXIF block, which fails if that is corrupt.
TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# Pillow's process-wide limit would reject scans that are within MAX_PIXELS.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


def read_image(content: bytes) -> Pages:
    """Validate the header of the image file `content`, and return its first frame as the only page."""
    unread_images = [open_image(content)]
    format_name = f"{unread_images[0].format} image"

    def decode_page(_: int) -> Raster:
        with translate_decoder_errors(format_name):
            return _decode_image(unread_images.pop() if unread_images else open_image(content), content)

    return Pages(1, decode_page)


def open_image(content: bytes) -> Image.Image:
    """Parse the header of the image file `content` and check its size, without decoding the pixels."""
    formats: tuple[str, ...] = FORMATS
    if content[4:8] == b"ftyp" and content[8:12] in HEIF_BRANDS and b"avif" not in content[12:40]:
        with require_extra("heic"):
            import pillow_heif
        pillow_heif.register_heif_opener()
        formats = ("HEIF",)
    with translate_decoder_errors("image"):
        try:
            image = Image.open(io.BytesIO(content), formats=formats)
        except Image.UnidentifiedImageError:
            raise InvalidInput("the file is not an image in a supported format, or its header is corrupt") from None
        except Image.DecompressionBombError, Image.DecompressionBombWarning:
            raise LimitExceeded(f"the file has more pixels on a page than the limit of {MAX_PIXELS:,}") from None
    check_limit(image.width * image.height, MAX_PIXELS, "pixels on a page")
    return image


def load_oriented_image(image: Image.Image) -> Image.Image:
    """Decode the current frame of `image`, and return it in display orientation."""
    image.load()  # Applies a TIFF's orientation, and parses a PNG's trailing EXIF chunk.
    transposition = TRANSPOSITIONS.get(_get_orientation(image))
    return image if transposition is None or image.format == "TIFF" else image.transpose(transposition)


def _get_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation of `image`, or 1 if it is absent or the EXIF block is corrupt."""
    with suppress(Exception):
        if (orientation := image.getexif()[ExifTags.Base.Orientation]) in TRANSPOSITIONS:
            return int(orientation)
    return 1


def _decode_image(image: Image.Image, content: bytes) -> Raster:
    icc_profile = image.info.get("icc_profile")
    raster = convert_to_raster(load_oriented_image(image), icc_profile)
    raster = replace(raster, orientation=_get_orientation(image))
    if image.format != "PNG":
        return raster
    if _needs_libpng(image, raster, content[PNG_BIT_DEPTH_OFFSET]):
        raster = _decode_with_libpng(content, raster, icc_profile)
    gamma = image.info.get("gamma")
    if gamma and not icc_profile and "srgb" not in image.info and abs(gamma * SRGB_GAMMA - 1) > MAX_GAMMA_ERROR:
        levels = np.rint(255 * np.linspace(0, 1, 256) ** (1 / (gamma * SRGB_GAMMA))).astype(np.uint8)
        raster = replace(raster, pixels=levels[raster.pixels])
    x_resolution, y_resolution = image.info.get("dpi") or image.info.get("aspect") or (1, 1)
    return resample_to_square_pixels(raster, y_resolution / x_resolution if x_resolution and y_resolution else 1)


def _decode_with_libpng(content: bytes, raster: Raster, icc_profile: bytes | None) -> Raster:
    """Return `raster`, which Pillow decoded from the PNG file `content`, with the information that Pillow lost."""
    from imagecodecs import png_decode

    samples = apply_orientation(np.atleast_3d(png_decode(content)), raster.orientation)
    pixels, alpha = (samples, raster.alpha) if samples.shape[2] % 2 else (samples[..., :-1], samples[..., -1])
    if samples.dtype != np.uint8:
        pixels, alpha = convert_to_uint8(pixels), raster.alpha
    return replace(create_raster(apply_colour_profile(pixels, icc_profile), alpha), orientation=raster.orientation)


def _needs_libpng(image: Image.Image, raster: Raster, bit_depth: int) -> bool:
    """Return whether Pillow lost information in decoding the PNG `image` to `raster`.

    It discards the low bytes of 16-bit colour, which contain the contrast of a dark or 12-bit image, and it scales
    2-bit and 4-bit gray levels to 8 bits but not the level that denotes transparency.
    """
    if bit_depth == 16:
        return image.mode in ("RGB", "RGBA") and bool(np.ptp(raster.pixels) < 256 * MIN_RANGE_FRACTION)
    return bit_depth < 8 and image.mode == "L" and image.has_transparency_data
