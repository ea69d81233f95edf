"""TIFF files of any bit depth and page count, decoded by tifffile."""

import io
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from itertools import islice

import numpy as np
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG, RESUNIT, TiffFile, TiffPage

from shapedex_proto.common.errors import InvalidInput
from shapedex_proto.common.units import get_millimetres
from shapedex_server.readers.content import Pages, translate_decoder_errors
from shapedex_server.readers.images import load_oriented_image, open_image
from shapedex_server.readers.limits import MAX_PAGE_BYTES, MAX_PAGES, MAX_PIXELS, check_limit
from shapedex_server.readers.pixels import (
    apply_colour_profile,
    apply_orientation,
    convert_to_raster,
    convert_to_uint8,
    create_raster,
    resample_to_square_pixels,
)
from shapedex_server.readers.raster import Raster

THUMBNAIL_OR_MASK_BITS = 0b101  # In NewSubfileType, these mark a directory that is not a page.
COLOUR_CHANNEL_COUNTS: dict[int, int] = {PHOTOMETRIC.RGB: 3, PHOTOMETRIC.YCBCR: 3, PHOTOMETRIC.SEPARATED: 4}
MAX_TRAILING_CHANNELS = 8  # In an array of shape (height, width, n), a larger n is the width of a stack's pages.

RESOLUTION_UNITS: dict[int, str] = {RESUNIT.CENTIMETER: "cm", RESUNIT.MILLIMETER: "mm", RESUNIT.MICROMETER: "um"}
MAX_NOMINAL_DPI = 12_800  # The highest setting of flatbed scanners. A higher resolution is a microscope's calibration.


_logged_errors: ContextVar[list[str] | None] = ContextVar("logged_errors", default=None)


def _capture_log_record(record: logging.LogRecord) -> bool:
    """Capture tifffile's log records inside `_open_tiff`. It logs truncated data, and continues with zeros."""
    errors = _logged_errors.get()
    if errors is not None and record.levelno >= logging.ERROR:
        errors.append(record.getMessage())
    return errors is None


logging.getLogger("tifffile").addFilter(_capture_log_record)


def _has_logged_error(text: str) -> bool:
    return any(text in message for message in _logged_errors.get() or ())


def read_tiff(content: bytes) -> Pages:
    """Return every page of the TIFF file `content` except thumbnails, pyramid levels and transparency masks."""
    with _open_tiff(content) as file:
        if _is_channels_last_array(file):
            return Pages(1, lambda _: _decode_channels_last_array(content))
        directories = _list_page_directories(file)
        is_truncated, calibration = _has_logged_error("invalid page offset"), _read_calibration(file)

    def decode_page(index: int) -> Raster:
        if index == len(directories):
            raise InvalidInput("the TIFF image is truncated: this page and any later ones are missing")
        offset, directory_index = directories[index]
        with _open_tiff(content) as file:
            file.filehandle.seek(offset)  # `file.pages[index]` would traverse all preceding directories.
            page = TiffPage(file, directory_index)
            _check_page_size(page)
            if _needs_libtiff(page):
                image = open_image(content)
                image.seek(directory_index)
                raster = convert_to_raster(load_oriented_image(image))
            else:
                raster = _convert_samples(_decode_samples(page), page)
            pixel_width, pixel_height = calibration or _get_resolution(page)[::-1]
            raster = replace(
                raster,
                page=index + 1,
                orientation=_get_orientation(page),
                pixel_size=min(calibration) if calibration else None,
            )
            return resample_to_square_pixels(raster, pixel_width / pixel_height)

    return Pages(len(directories) + is_truncated, decode_page)


def read_tiff_labels(content: bytes) -> np.ndarray | None:
    """Return the stored `(height, width)` values of the first page of `content`, or None if it has several channels."""
    with _open_tiff(content) as file:
        page = file.pages.first
        _check_page_size(page)
        return _decode_samples(page)[..., 0] if page.samplesperpixel == 1 else None


@contextmanager
def _open_tiff(content: bytes) -> Iterator[TiffFile]:
    # For these three vendor formats, tifffile would load every directory each time that the file is opened.
    with (
        _logged_errors.set([]),
        translate_decoder_errors("TIFF image"),
        TiffFile(io.BytesIO(content), is_lsm=False, is_ndpi=False, is_scanimage=False) as file,
    ):
        if not file.pages:
            raise InvalidInput("the TIFF image has no pages; it may be truncated")
        yield file


def _list_page_directories(file: TiffFile) -> list[tuple[int, int]]:
    """Return the file offset and the index of each directory that is a page."""
    directories, previous_size = [], np.zeros(2)
    for directory in islice(file.pages, MAX_PAGES + 1):
        page = directory.aspage()
        check_limit(page.index + 1, MAX_PAGES, "pages or more")
        size = np.array([page.imagewidth, page.imagelength])
        is_pyramid_level = page.is_tiled and np.abs(2 * size - previous_size).max() <= 1  # Not all writers flag these.
        if not (page.subfiletype & THUMBNAIL_OR_MASK_BITS or is_pyramid_level):
            directories.append((page.offset, page.index))
        previous_size = size
    return directories or [(file.pages.first.offset, 0)]


def _check_page_size(page: TiffPage) -> None:
    check_limit(page.imagewidth * page.imagelength, MAX_PIXELS, "pixels on a page")
    check_limit(page.tilewidth * page.tilelength * page.tiledepth, MAX_PIXELS, "pixels in a tile")
    check_limit(page.nbytes, MAX_PAGE_BYTES, "bytes on a decompressed page")


def _get_orientation(page: TiffPage) -> int:
    orientation = page.tags.valueof("Orientation", 1)
    return int(orientation) if orientation in range(1, 9) else 1


def _get_resolution(page: TiffPage) -> tuple[float, float]:
    """Return the pixels per unit along x and y. A missing or zero value is taken to equal the other one."""
    x, y = (value if f"{axis}Resolution" in page.tags else 0 for axis, value in zip("XY", page.resolution, strict=True))
    return x or y or 1, y or x or 1


def _read_calibration(file: TiffFile) -> tuple[float, float] | None:
    """Return the width and height of a stored pixel in mm, or None if the file states at most a nominal resolution."""
    page = file.pages.first
    if file.is_ome:
        return _parse_ome_calibration(page.description)
    imagej_unit = re.search(r"^unit=(.+)$", page.description, re.MULTILINE) if page.is_imagej else None
    unit = imagej_unit[1] if imagej_unit else RESOLUTION_UNITS.get(page.resolutionunit, "")
    millimetres = _parse_unit(unit)
    if not millimetres or "XResolution" not in page.tags or page.resolution[0] <= 0:
        return None
    x_resolution, y_resolution = _get_resolution(page)
    dpi = x_resolution * 25.4 / millimetres
    # ImageJ converts the nominal dpi of a file that it opens to a calibration in inches or centimetres.
    is_nominal = abs(dpi - round(dpi)) < 0.02 if imagej_unit else dpi <= MAX_NOMINAL_DPI
    if millimetres >= 10 and is_nominal:
        return None
    return millimetres / x_resolution, millimetres / y_resolution


def _parse_ome_calibration(xml: str) -> tuple[float, float] | None:
    """Return the pixel size in mm if every image in the OME metadata `xml` has the same one."""
    sizes = set()
    for element in re.findall(r"<(?:\w+:)?Pixels\s[^<>]*", xml):
        attributes = dict(re.findall(r"""\b(PhysicalSize[XY](?:Unit)?)=["']([^"']*)""", element))
        sizes.add(
            tuple(
                float(attributes.get(key, 0)) * _parse_unit(attributes.get(f"{key}Unit", "um"))
                for key in ("PhysicalSizeX", "PhysicalSizeY")
            )
        )
    width, height = sizes.pop() if len(sizes) == 1 else (0, 0)
    return (width, height) if 0 < width < np.inf and 0 < height < np.inf else None


def _parse_unit(unit: str) -> float:
    """Return the length of `unit` in mm, or 0 if it is unknown. ImageJ and XML escape the micro sign."""
    return get_millimetres(re.sub(r"\\u00b5|&#181;|&#xb5;", "µ", unit.strip().lower()))


def _is_channels_last_array(file: TiffFile) -> bool:
    """Return whether tifffile wrote `file` from a `(height, width, channels)` array, with each row as a page."""
    page = file.pages.first
    is_narrow = page.samplesperpixel == 1 and page.imagewidth <= MAX_TRAILING_CHANNELS < page.imagelength
    return is_narrow and re.match(rf'{{"shape": \[\d+, {page.imagelength}, \d]', page.description) is not None


def _decode_channels_last_array(content: bytes) -> Raster:
    with _open_tiff(content) as file:
        series = file.series[0]
        check_limit(series.size // series.shape[-1], MAX_PIXELS, "pixels on a page")
        check_limit(series.nbytes, MAX_PAGE_BYTES, "bytes on a decompressed page")
        return _convert_samples(series.asarray(maxworkers=1), file.pages.first)


def _needs_libtiff(page: TiffPage) -> bool:
    """Return whether `page` is in a colour space that tifffile does not convert, so that Pillow must decode it."""
    if page.photometric == PHOTOMETRIC.YCBCR:
        return page.compression != COMPRESSION.JPEG or page.planarconfig != PLANARCONFIG.CONTIG
    return page.photometric > PHOTOMETRIC.SEPARATED


def _decode_samples(page: TiffPage) -> np.ndarray:
    """Return `(height, width, channels)` samples in display orientation and in their stored type."""
    plane_count, depth, height, width, channel_count = page.shaped
    if depth > 1 or not page.size or page.dtype is None or page.dtype.kind not in "bfiu":
        raise InvalidInput(f"a TIFF page must be a 2-D array of real numbers, got {page.dtype} of shape {page.shape}")
    planes = page.asarray(maxworkers=1).reshape(plane_count, height, width, channel_count)
    end_offset = max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=False)), default=0)
    if _has_logged_error("padded") or (
        page.compression != COMPRESSION.NONE and end_offset > page.parent.filehandle.size
    ):
        raise InvalidInput("the TIFF image is truncated or corrupt: some of its pixels are missing")
    return apply_orientation(np.moveaxis(planes, 0, 2).reshape(height, width, -1), _get_orientation(page))


def _convert_samples(samples: np.ndarray, page: TiffPage) -> Raster:
    """Convert `(height, width, channels)` `samples` according to the tags of `page`."""
    colour_count = COLOUR_CHANNEL_COUNTS.get(page.photometric, 1)
    # Files without an ExtraSamples tag, which TIFF 6.0 requires, conventionally have alpha as the only extra sample.
    extra_types = page.extrasamples or ([EXTRASAMPLE.UNASSALPHA] if page.samplesperpixel == colour_count + 1 else [])
    alpha_index = next((index for index, extra_type in enumerate(extra_types) if extra_type), None)
    alpha = None if alpha_index is None else _scale_to_uint8(samples[..., colour_count + alpha_index], page)
    if alpha is not None and not np.ptp(alpha):
        alpha = None
    if page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
        palette = page.colormap.T >> 8 if page.colormap.max() > 255 else page.colormap.T  # Old files have 8-bit maps.
        return create_raster(palette.astype(np.uint8).take(samples[..., 0], axis=0), alpha)
    if colour_count == 1 and samples.shape[2] > 1 and alpha_index is None:
        pixels = _scale_to_uint8(_select_channels(samples), page)
    else:
        pixels = _scale_to_uint8(samples[..., :colour_count], page)
    if alpha is not None and alpha_index is not None and extra_types[alpha_index] == EXTRASAMPLE.ASSOCALPHA:
        pixels = np.minimum(pixels * np.uint16(255) // np.maximum(alpha, 1)[..., None], 255).astype(np.uint8)
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        pixels = ~pixels
    if page.photometric == PHOTOMETRIC.SEPARATED:
        image = Image.frombytes("CMYK", pixels.shape[1::-1], pixels.tobytes())
        return create_raster(convert_to_raster(image, page.iccprofile).pixels, alpha)
    return create_raster(apply_colour_profile(pixels, page.iccprofile), alpha)


def _select_channels(samples: np.ndarray) -> np.ndarray:
    """Return the channels to display of a multichannel grayscale image: three as RGB, or the first non-constant one."""
    if samples.shape[2] == 3:
        return samples
    index = next((index for index in range(samples.shape[2]) if np.ptp(samples[..., index])), 0)
    return samples[..., index : index + 1]


def _scale_to_uint8(samples: np.ndarray, page: TiffPage) -> np.ndarray:
    if samples.dtype not in (bool, np.uint8):
        return convert_to_uint8(samples)
    gain = 255 // (2 ** int(np.max(page.bitspersample)) - 1)
    return samples if gain == 1 else samples * np.uint8(gain)
