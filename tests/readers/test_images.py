"""Every encoding of an image decodes to the same pixels in display orientation, or raises an error with the cause."""

import base64
import io
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tifffile
from PIL import Image

from shapedex_proto.common.errors import InvalidInput, LimitExceeded
from shapedex_proto.common.formats import IMAGE_SUFFIXES
from shapedex_server.readers import documents, tiff
from shapedex_server.readers.read import read_content, read_mask
from support.data import DATA_DIRECTORY, needs_data
from support.image_encoders import (
    COLOUR,
    FIGURE,
    GRAY,
    decode_pixels,
    encode_16_bit_rgb_png,
    encode_image,
    encode_png,
    encode_tiff,
)

GRAY_ENCODINGS = {
    **{name: encode_image(GRAY, name) for name in ("PNG", "TIFF", "GIF", "BMP", "PPM", "JPEG2000")},
    **{mode: encode_image(GRAY, mode=mode) for mode in ("RGB", "RGBA", "LA", "P")},
    "WebP": encode_image(GRAY, "WEBP", lossless=True),
    "16-bit": encode_image(GRAY.astype(np.uint16) * 257),
    "16-bit, shifted": encode_image(GRAY.astype(np.uint16) << 8),
    "16-bit, big-endian": encode_tiff(GRAY.astype(np.uint16) * 257, byteorder=">"),
    "12-bit": encode_tiff(GRAY.astype(np.uint16) << 4),
    "32-bit": encode_tiff(GRAY.astype(np.int32)),
    "float": encode_tiff(GRAY.astype(np.float32) / 255),
    "double": encode_tiff(GRAY / 255),
    "CMYK": encode_image(GRAY, "TIFF", "CMYK"),
}
COLOUR_ENCODINGS = {
    **{name: encode_image(COLOUR, name) for name in ("PNG", "TIFF", "GIF", "BMP", "PPM")},
    "opaque RGBA": encode_image(COLOUR, mode="RGBA"),
    "CMYK": encode_image(COLOUR, "TIFF", "CMYK", compression="tiff_lzw"),
    "16-bit PNG": encode_16_bit_rgb_png(COLOUR.astype(np.uint16) * 257),
    "16-bit TIFF": encode_tiff(COLOUR.astype(np.uint16) * 257),
    "12-bit PNG": encode_16_bit_rgb_png(COLOUR.astype(np.uint16) << 4),
    "12-bit TIFF": encode_tiff(COLOUR.astype(np.uint16) << 4),
    "12-bit TIFF, compressed": encode_tiff(COLOUR.astype(np.uint16) << 4, compression="zlib"),
    "16-bit planes": encode_tiff(np.moveaxis(COLOUR, 2, 0).astype(np.uint16) * 257, planarconfig="separate"),
    "float": encode_tiff(COLOUR.astype(np.float32) / 255),
}


@pytest.mark.parametrize("name", GRAY_ENCODINGS)
def test_grayscale_image_is_equal_in_every_encoding(name):
    raster = read_content(GRAY_ENCODINGS[name], "")[0]
    assert np.array_equal(raster.pixels, GRAY)
    assert raster.pixels.dtype == np.uint8 and raster.pixels.flags.c_contiguous
    assert raster.alpha is None


@pytest.mark.parametrize("name", COLOUR_ENCODINGS)
def test_colour_image_is_equal_in_every_encoding(name):
    assert np.array_equal(decode_pixels(COLOUR_ENCODINGS[name]), COLOUR)


@pytest.mark.parametrize(("format", "mode"), [("JPEG", "RGB"), ("JPEG", "CMYK"), ("AVIF", "RGB"), ("HEIF", "RGB")])
def test_lossy_encodings_have_small_error(format, mode):
    if format == "HEIF":
        pytest.importorskip("pillow_heif").register_heif_opener()
    assert np.abs(decode_pixels(encode_image(COLOUR, format, mode, quality=95)) - COLOUR.astype(int)).mean() < 6


def test_chunked_conversion_yields_equal_pixels(monkeypatch):
    monkeypatch.setattr("shapedex_server.readers.pixels.CHUNK_SAMPLES", 7 * 60)
    assert np.array_equal(decode_pixels(COLOUR_ENCODINGS["PNG"]), COLOUR)
    assert np.array_equal(decode_pixels(GRAY_ENCODINGS["PNG"]), GRAY)
    assert np.array_equal(decode_pixels(GRAY_ENCODINGS["16-bit"]), GRAY)


def test_one_bit_pixels_are_black_and_white():
    assert np.array_equal(decode_pixels(encode_image(FIGURE)), FIGURE * 255)


@pytest.mark.parametrize(
    ("foreground", "background", "dtype"),
    [(1000, 40000, "u2"), (41000, 40000, "u2"), (300, 340, "u2"), (1, 0, "u2"), (-900, 50, "i2"), (3e-7, 1e-7, "f4")],
)
def test_high_bit_depth_retains_contrast(foreground, background, dtype):
    actual = decode_pixels(encode_tiff(np.where(FIGURE, foreground, background).astype(dtype))).astype(int)
    assert len(np.unique(actual[FIGURE])) == len(np.unique(actual[~FIGURE])) == 1
    assert (actual[FIGURE][0] - actual[~FIGURE][0]) * np.sign(foreground - background) > 128


def test_low_contrast_image_equals_its_16_bit_encoding():
    low_contrast = GRAY // 16 + 100
    assert np.array_equal(decode_pixels(encode_image(low_contrast.astype(np.uint16) * 257)), low_contrast)


@pytest.mark.parametrize("outlier", [65535, np.nan, np.inf])
def test_outlier_pixel_does_not_reduce_contrast(outlier):
    samples = np.where(FIGURE, 400, 300).astype(np.float32)
    samples[0, 5] = outlier
    assert np.array_equal(decode_pixels(encode_tiff(samples))[1:], FIGURE[1:] * 255)


def test_transparency_is_retained_in_every_encoding():
    alpha = FIGURE * np.uint8(255)
    two_bits = b"".join(b"\0" + np.packbits(np.column_stack([row, ~row])).tobytes() for row in FIGURE)
    for content in [
        encode_image(np.dstack([np.zeros_like(COLOUR), alpha])),
        encode_image(np.dstack([GRAY, alpha])),
        encode_image(GRAY, transparency=230),
        encode_image(GRAY, mode="P", transparency=230),
        encode_image(COLOUR, transparency=(250, 240, 220)),
        encode_image(GRAY.astype(np.uint16) * 257, transparency=230 * 257),
        encode_png(60, 40, 2, 0, two_bits, [(b"tRNS", b"\0\1")]),
    ]:
        assert np.array_equal(read_content(content, "")[0].alpha, alpha)


STORED_PIXELS = {  # The stored layout of GRAY for each EXIF orientation.
    1: GRAY,
    2: GRAY[:, ::-1],
    3: GRAY[::-1, ::-1],
    4: GRAY[::-1],
    5: GRAY.T,
    6: np.rot90(GRAY),
    7: GRAY.T[::-1, ::-1],
    8: np.rot90(GRAY, -1),
}


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF"])
@pytest.mark.parametrize("orientation", STORED_PIXELS)
def test_exif_orientation_is_applied(orientation, format):
    exif = Image.Exif()
    exif[0x0112] = orientation
    actual = decode_pixels(encode_image(STORED_PIXELS[orientation], format, exif=exif))
    assert np.array_equal(np.atleast_3d(actual)[..., 0] < 128, FIGURE)


@pytest.mark.filterwarnings("ignore:.*EXIF")
@pytest.mark.parametrize("format", ["JPEG", "PNG"])
@pytest.mark.parametrize("block", [b"invalid", b"II*\0\xff\xff\xff\x7f", b"MM\0*\0\0\0\x08\xff\xff\x01\x12"])
def test_corrupt_exif_is_ignored(block, format):
    assert np.array_equal(decode_pixels(encode_image(GRAY, format, exif=b"Exif\0\0" + block)) < 128, FIGURE)


def encode_pages(format, page_count, **options):
    first_page, *other_pages = (Image.fromarray(np.roll(GRAY, page, axis=1)[: 40 - page]) for page in range(page_count))
    return encode_image(first_page, format, save_all=True, append_images=other_pages, **options)


@pytest.mark.parametrize(("format", "options"), [("TIFF", {}), ("TIFF", {"compression": "tiff_lzw"}), ("PDF", {})])
def test_threads_read_pages_in_any_order(format, options):
    pages = read_content(encode_pages(format, 6, **options), "")
    order = np.random.default_rng(0).integers(0, 6, 60).tolist()
    with ThreadPoolExecutor(4) as pool:
        for index, raster in zip(order, pool.map(pages.__getitem__, order), strict=True):
            assert raster.page == index + 1
            assert np.array_equal(raster.pixels < 128, np.roll(FIGURE, index, axis=1)[: 40 - index])
    assert len(pages) == len(list(pages)) == 6


def test_repeated_page_access_yields_equal_pixels():
    stream = io.BytesIO()
    tifffile.imwrite(stream, np.stack([COLOUR] * 2).astype(np.uint16) << 4, photometric="rgb")
    pages = read_content(stream.getvalue(), "")
    assert all(np.array_equal(pages[index].pixels, COLOUR) for index in (0, 0, 1, 1, 0))


def test_tiff_thumbnail_is_not_a_page():
    stream = io.BytesIO()
    with tifffile.TiffWriter(stream) as writer:
        writer.write(GRAY[::4, ::4], subfiletype=1)
        writer.write(GRAY)
    assert [raster.pixels.shape for raster in read_content(stream.getvalue(), "scan.tif")] == [GRAY.shape]


@pytest.mark.parametrize("format", ["GIF", "PNG", "MPO"])
def test_animation_yields_its_first_frame(format):
    [raster] = read_content(encode_image(GRAY, format, save_all=True, append_images=[Image.fromarray(~GRAY)]), "")
    assert np.array_equal(raster.pixels < 128, FIGURE)


def test_vector_pdf_page_is_rendered_at_300_dpi():
    operators = b"0 g 0 0 36 36 re f"
    content = (
        b"%PDF-1.4\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\n2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj\n"
        b"3 0 obj<</Type/Page/Parent 2 0 R/MediaBox[0 0 144 72]/Contents 4 0 R>>endobj\n"
        b"4 0 obj<</Length 18>>stream\n" + operators + b"\nendstream endobj\ntrailer<</Root 1 0 R>>"
    )
    actual = decode_pixels(content)
    assert actual.shape == pytest.approx((300, 600), abs=1)
    assert actual[160:, :140].max() == 0 and actual[:140].min() == 255


def encode_svg(body):
    namespaces = 'xmlns="http://www.w3.org/2000/svg" xmlns:l="http://www.w3.org/1999/xlink"'
    return f'<svg {namespaces} viewBox="0 0 64 8">{body}</svg>'.encode()


def test_svg_renders_internal_references_and_embedded_images():
    embedded_png = base64.b64encode(encode_image(GRAY)).decode()
    body = '<defs><rect id="a" width="8" height="8"/></defs><use l:href="#a"/>'
    body += f'<image x="52" width="12" height="8" href="data:image/png;base64,{embedded_png}"/>'
    alpha = read_content(encode_svg(body), "figure.SVG")[0].alpha
    assert alpha.shape == (256, 2048)
    assert alpha[128, [100, 1000, 2000]].tolist() == [255, 0, 255]


@pytest.mark.parametrize(
    "body",
    [
        '<image width="64" height="8" href="{}"/>',
        '<image width="64" height="8" l:href="{}"/>',
        '<filter id="f"><feImage href="{}"/></filter><rect width="64" height="8" filter="url(#f)"/>',
    ],
)
def test_svg_opens_no_local_file(body, tmp_path):
    (tmp_path / "private.png").write_bytes(encode_image(GRAY))
    assert not read_content(encode_svg(body.format(tmp_path / "private.png")), "")[0].alpha.any()


def test_svg_external_entity_is_rejected(tmp_path):
    (tmp_path / "part.xml").write_text('<rect width="8" height="8"/>')
    content = f'<!DOCTYPE svg [<!ENTITY a SYSTEM "{tmp_path / "part.xml"}">]>'.encode() + encode_svg("&a;")
    with pytest.raises(InvalidInput, match="entity"):
        read_content(content, "a.svg")


@pytest.mark.parametrize(
    ("module", "extra", "content"),
    [("pypdfium2", "pdf", b"%PDF-1.4"), ("resvg_py", "svg", b"<svg/>"), ("pillow_heif", "heic", b"\0\0\0\x18ftypheic")],
)
def test_error_names_the_missing_extra(module, extra, content, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InvalidInput, match=rf'pip install "\.\[{extra}\]"'):
        read_content(content, "")


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        (b"", "a.jpg", "empty"),
        (b"plain text", "a.jpg", "not an image"),
        (encode_image(COLOUR, "JPEG")[:-150], "a.jpg", "truncated"),
        (encode_image(COLOUR)[:-60], "a.png", "truncated"),
        (encode_image(COLOUR, "EPS"), "a.png", "not an image"),
        (b"%PDF-1.4 and no more", "a.pdf", "PDF cannot be decoded"),
        (b"PK\3\4", "a.xlsx", "only as `metadata`"),
        (b"<svg", "a.svg", "SVG cannot be decoded"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_corrupt_file_error_names_the_cause(content, name, cause):
    with pytest.raises(InvalidInput, match=cause):
        decode_pixels(content, name)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [20_000, 100_000])
def test_pixel_limit_is_checked_on_the_header(side):
    with pytest.raises(LimitExceeded, match="300,000,000"):
        read_content(encode_png(side, side, 8, 0), "")


@pytest.mark.parametrize(("module", "format"), [(tiff, "TIFF"), (documents, "PDF")])
def test_page_limit_is_enforced(module, format, monkeypatch):
    monkeypatch.setattr(module, "MAX_PAGES", 3)
    assert len(read_content(encode_pages(format, 3), "")) == 3
    with pytest.raises(LimitExceeded, match="pages"):
        read_content(encode_pages(format, 4), "")


@pytest.mark.filterwarnings("error")
def test_100_megapixel_scan_is_read():
    assert decode_pixels(encode_png(10_000, 10_000, 1, 0, bytes(1251 * 10_000))).shape == (10_000, 10_000)


LABELS = FIGURE * np.where(np.arange(60) < 20, 3, 7).astype(np.uint8)


def test_masks_retain_label_values():
    indexed = Image.fromarray(LABELS)
    indexed.putpalette(np.random.default_rng(0).bytes(768))
    for content in [
        encode_image(LABELS),
        encode_image(indexed),
        encode_image(LABELS, mode="RGB"),
        encode_tiff(LABELS.astype(np.float32)),
    ]:
        assert np.array_equal(read_mask(content), LABELS)
    large_labels = LABELS.astype(np.uint16) * 1001
    assert np.array_equal(read_mask(encode_tiff(large_labels, byteorder=">")), large_labels)
    assert np.array_equal(read_mask(encode_tiff(large_labels.astype(np.int64))), large_labels)


def test_mask_colours_become_labels():
    colours = np.zeros((8, 3), np.uint8)
    colours[3], colours[7] = (0, 0, 200), (200, 0, 0)
    assert np.array_equal(read_mask(encode_image(colours[LABELS])), LABELS // 3)
    assert np.array_equal(read_mask(encode_image(np.dstack([0 * GRAY, FIGURE * np.uint8(255)]))), FIGURE)
    assert np.array_equal(read_mask(encode_image(FIGURE * np.uint8(255), "JPEG")), FIGURE)


def test_non_integer_mask_is_rejected():
    with pytest.raises(InvalidInput, match="must contain integers"):
        read_mask(encode_tiff(LABELS.astype(np.float32) / 10))


@needs_data
def test_public_samples_decode_and_equivalent_encodings_agree():
    files = [path for path in (DATA_DIRECTORY / "formats").glob("*/*") if not path.name.startswith("LICENSE")]
    assert {path.suffix for path in files} <= IMAGE_SUFFIXES
    actual = {path.name: next(iter(list(read_content(path.read_bytes(), path.name)))).pixels for path in files}
    equivalent_pairs = [(name, name.replace("basi", "basn")) for name in actual if name.startswith("basi")]
    equivalent_pairs += [(name, "hopper.png") for name in ("hopper.bmp", "hopper.tif", "hopper_lzw.tif")]
    equivalent_pairs += [(name, "16bit.cropped.tif") for name in ("16bit.MM.cropped.tif", "16bit.deflate.tif")]
    for name, other_name in equivalent_pairs:
        assert np.array_equal(actual[name], actual[other_name]), name
    for pattern in ("Landscape_{}.jpg", "g4_orientation_{}.tif"):  # Each image shows its orientation number.
        for number in range(2, 9):
            assert np.abs(actual[pattern.format(number)] - actual[pattern.format(1)].astype(np.int16)).mean() < 5
