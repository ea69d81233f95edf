"""A test figure, and functions that encode images in memory."""

import io
import struct
import zlib

import numpy as np
import tifffile
from PIL import Image

from shapedex_server.readers.read import read_content

FIGURE = np.zeros((40, 60), bool)  # The letter F, which has no rotational or mirror symmetry.
FIGURE[5:35, 10:18] = FIGURE[5:12, 10:50] = FIGURE[18:24, 10:35] = True
GRAY = np.where(FIGURE, 20, 230).astype(np.uint8)
COLOUR = np.where(FIGURE[..., None], (200, 30, 10), (250, 240, 220)).astype(np.uint8)


def encode_image(pixels, format="PNG", mode=None, **options):
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    stream = io.BytesIO()
    (image.convert(mode) if mode else image).save(stream, format, **options)
    return stream.getvalue()


def encode_tiff(samples, **options):
    stream = io.BytesIO()
    tifffile.imwrite(stream, samples, **{"photometric": "rgb" if samples.ndim == 3 else "minisblack"} | options)
    return stream.getvalue()


def encode_png(width, height, depth, colour_type, rows=b"", extra=()):
    chunks = [(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)), *extra]
    chunks += [(b"IDAT", zlib.compress(rows)), (b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + chunk_type + data + struct.pack(">I", zlib.crc32(chunk_type + data))
        for chunk_type, data in chunks
    )


def encode_16_bit_rgb_png(samples):
    return encode_png(60, 40, 16, 2, b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples))


def decode_pixels(content, name=""):
    return read_content(content, name)[0].pixels
