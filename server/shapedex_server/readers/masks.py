"""User-provided masks and label images."""

import numpy as np

from shapedex_proto.common.errors import InvalidInput
from shapedex_proto.common.formats import TIFF_SIGNATURES
from shapedex_server.readers.content import translate_decoder_errors
from shapedex_server.readers.images import load_oriented_image, open_image
from shapedex_server.readers.pixels import HIGH_DEPTH_MODES, convert_to_raster
from shapedex_server.readers.raster import Raster


def decode_labels(content: bytes) -> np.ndarray:
    """Return the `(height, width)` integer labels of the image file `content`, as `read_mask` specifies."""
    if content.startswith(TIFF_SIGNATURES):
        from shapedex_server.readers.tiff import read_tiff, read_tiff_labels

        values = read_tiff_labels(content)
        return _label_colours(read_tiff(content)[0]) if values is None else _convert_to_integers(values)
    image = open_image(content)
    with translate_decoder_errors("mask"):
        oriented_image = load_oriented_image(image)
        if image.format in ("JPEG", "MPO"):  # Compression noise would make each gray level a label.
            return (np.asarray(oriented_image.convert("L")) > 127).astype(np.uint8)
        if image.mode == "P" or image.mode in HIGH_DEPTH_MODES:
            return _convert_to_integers(np.asarray(oriented_image))
        return _label_colours(convert_to_raster(oriented_image))


def _label_colours(raster: Raster) -> np.ndarray:
    if raster.pixels.ndim == 2 and raster.alpha is None:
        return raster.pixels.copy()
    pixels = raster.pixels.astype(np.int32)
    codes = pixels if pixels.ndim == 2 else pixels[..., 0] << 16 | pixels[..., 1] << 8 | pixels[..., 2]
    if raster.alpha is not None:  # The transparent region is the background, so black is an ordinary label.
        codes = np.where(raster.alpha > 127, codes + 1, 0)
    return np.searchsorted(np.union1d(codes, [0]), codes).astype(np.int32)


def _convert_to_integers(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind != "f":
        return values.astype(np.uint8 if values.dtype == bool else values.dtype.newbyteorder("="), order="C")
    if not (np.abs(values) < 2**31).all() or (values != np.rint(values)).any():
        raise InvalidInput("a mask must contain integers, got fractions or NaN; threshold it first")
    return values.astype(np.int32, order="C")
