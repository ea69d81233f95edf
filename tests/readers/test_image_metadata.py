"""The tags that determine how an image's samples are interpreted: photometry, alpha, profiles and resolution."""

import base64
import io
import struct
import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms

from shapedex_proto.common.errors import InvalidInput, LimitExceeded
from shapedex_proto.common.formats import IMAGE_SUFFIXES
from shapedex_server.readers import tiff
from shapedex_server.readers.read import read_content, read_mask
from support.image_encoders import COLOUR, FIGURE, GRAY, decode_pixels, encode_image, encode_png, encode_tiff

ALPHA = FIGURE * np.uint8(255)
with_each_dtype = pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])


def scale_to_dtype(pixels, dtype):
    return (pixels * {"u1": 1, "u2": np.uint16(257), "f4": 1 / 255}[dtype]).astype(dtype)


def decode_raster(content):
    [raster] = read_content(content, "")
    return raster


@with_each_dtype
def test_min_is_white_is_inverted(dtype):
    assert np.array_equal(decode_pixels(encode_tiff(scale_to_dtype(~GRAY, dtype), photometric="miniswhite")), GRAY)


@pytest.mark.parametrize("labels", [FIGURE, FIGURE * np.uint8(3), FIGURE * np.uint16(300)])
def test_min_is_white_label_image_retains_its_stored_values(labels):
    assert np.array_equal(read_mask(encode_tiff(labels, photometric="miniswhite")), labels)


@with_each_dtype
def test_planar_tiff_orientation_is_applied(dtype):
    planes = np.moveaxis(scale_to_dtype(np.rot90(COLOUR), dtype), 2, 0)
    raster = decode_raster(encode_tiff(planes, planarconfig="separate", extratags=[(274, "H", 1, 6)]))
    assert np.array_equal(raster.pixels, COLOUR) and raster.orientation == 6


@with_each_dtype
def test_extra_samples_are_alpha_only_if_declared(dtype):
    gray = scale_to_dtype(np.dstack([GRAY, ALPHA]), dtype)
    raster = decode_raster(encode_tiff(gray, photometric="minisblack", extrasamples=["unassalpha"]))
    assert np.array_equal(raster.pixels, GRAY) and np.array_equal(raster.alpha, ALPHA)
    five_channels = scale_to_dtype(np.dstack([COLOUR, ~ALPHA, ALPHA]), dtype)
    raster = decode_raster(encode_tiff(five_channels, extrasamples=["unspecified"] * 2))
    assert np.array_equal(raster.pixels, COLOUR) and raster.alpha is None
    assert np.array_equal(decode_raster(encode_tiff(five_channels, extrasamples=[0, 2])).alpha, ALPHA)


def test_premultiplied_colours_are_restored():
    alpha = np.where(FIGURE, 255, 128).astype(np.uint8)
    premultiplied = np.rint(COLOUR * (alpha[..., None] / 255)).astype(np.uint8)
    pixels = decode_pixels(encode_tiff(np.dstack([premultiplied, alpha]), extrasamples=["assocalpha"]))
    assert np.abs(pixels - COLOUR.astype(int)).max() <= 2


@pytest.mark.parametrize("planarconfig", ["contig", None])
def test_multichannel_tiff_yields_its_first_non_constant_channel(planarconfig):
    samples = np.dstack([0 * GRAY, GRAY, ~GRAY, ALPHA, ALPHA])
    content = encode_tiff(samples, photometric="minisblack", planarconfig=planarconfig)
    assert np.array_equal(decode_raster(content).pixels, GRAY)


@pytest.mark.parametrize(
    ("mode", "compression"),
    [("P", "tiff_lzw"), ("RGB", "jpeg"), ("YCbCr", "jpeg"), ("YCbCr", "tiff_lzw"), ("LAB", "raw"), ("CMYK", "jpeg")],
)
def test_tiff_colour_spaces_are_converted(mode, compression):
    image = Image.fromarray(COLOUR).quantize() if mode == "P" else Image.fromarray(COLOUR).convert(mode)
    pixels = decode_pixels(encode_image(image, "TIFF", compression=compression))
    assert np.abs(pixels - COLOUR.astype(int)).mean() < 6


def test_unflagged_pyramid_levels_are_not_pages():
    with tifffile.TiffWriter(stream := io.BytesIO(), bigtiff=True) as writer:
        for step in (1, 2, 4):
            writer.write(GRAY[::step, ::step], tile=(16, 16))
    assert np.array_equal(decode_raster(stream.getvalue()).pixels, GRAY)
    assert {".ptif", ".btf", ".jpx"} <= IMAGE_SUFFIXES


@pytest.mark.parametrize(
    "content",
    [
        encode_tiff(GRAY[::2], resolution=(200, 100)),
        encode_tiff(GRAY[:, ::2], resolution=(100, 200)),
        encode_tiff(np.rot90(GRAY[::2]), resolution=(100, 200), extratags=[(274, "H", 1, 6)]),
        encode_image(GRAY[::2], dpi=(200, 100)),
    ],
    ids=["tall pixels", "wide pixels", "rotated", "PNG"],
)
def test_non_square_pixels_are_resampled(content):
    raster = decode_raster(content)
    assert np.mean((raster.pixels < 128) != FIGURE) < 0.03
    assert raster.pixel_size is None


@pytest.mark.parametrize(
    ("options", "pixel_size"),
    [
        ({"imagej": True, "resolution": (4, 4), "metadata": {"unit": "micron"}}, 0.00025),
        ({"imagej": True, "resolution": (4, 4), "metadata": {"unit": "µm"}}, 0.00025),
        ({"imagej": True, "resolution": (40, 20), "metadata": {"unit": "mm"}}, 0.025),
        ({"imagej": True, "resolution": (125, 125), "metadata": {"unit": "cm"}}, 0.08),
        ({"ome": True, "metadata": {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}}, 0.0005),
        ({"resolution": (20_000, 20_000), "resolutionunit": "centimeter"}, 0.0005),
        ({"imagej": True, "resolution": (72, 72), "metadata": {"unit": "inch"}}, None),
        ({"imagej": True, "resolution": (1, 1), "metadata": {"unit": "pixel"}}, None),
        ({"ome": True}, None),
        ({"resolution": (300, 300), "resolutionunit": "inch"}, None),
        ({"resolution": (118, 118), "resolutionunit": "centimeter"}, None),
    ],
)
def test_only_a_calibration_yields_a_pixel_size(options, pixel_size):
    assert decode_raster(encode_tiff(GRAY, **options)).pixel_size == pytest.approx(pixel_size)


def test_one_resolution_tag_implies_square_pixels():
    assert np.array_equal(decode_pixels(encode_image(GRAY, "TIFF", x_resolution=12)), GRAY)


@pytest.mark.parametrize("compression", [None, "lzw", "packbits", "jpeg"])
def test_truncated_tiff_is_not_padded(compression):
    with pytest.raises(InvalidInput, match="TIFF image"):
        decode_pixels(encode_tiff(COLOUR, compression=compression)[:-30])


def test_tiff_strip_that_decompresses_to_too_few_pixels_is_not_padded():
    tifffile.imwrite(stream := io.BytesIO(), GRAY, compression="lzw", metadata=None)
    with tifffile.TiffFile(stream, offset=0) as file:
        file.pages.first.tags["StripByteCounts"].overwrite(20)
    with pytest.raises(InvalidInput, match="pixels are missing"):
        decode_pixels(stream.getvalue())


def test_missing_pages_of_a_truncated_tiff_are_an_error_after_the_others():
    content = encode_image(GRAY, "TIFF", save_all=True, append_images=[Image.fromarray(GRAY)])
    pages = read_content(content[: len(content) // 2], "")
    assert len(pages) == 2 and np.array_equal(pages[0].pixels, GRAY)
    with pytest.raises(InvalidInput, match="later ones are missing"):
        pages[1]


def create_linear_profile():
    """Return an RGB profile with sRGB's primaries and identity tone curves."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    offset = int.from_bytes(profile[profile.index(b"rTRC") + 4 :][:4])  # The three channels share this curve.
    profile[offset : offset + 12] = b"curv".ljust(12, b"\0")
    return bytes(profile)


def convert_to_linear(pixels):
    return np.rint(255 * ((pixels / 255 + 0.055) / 1.055) ** 2.4).astype(np.uint8)


@pytest.mark.parametrize("format", ["PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("pixels", [COLOUR // 2 + 100, GRAY // 2 + 100], ids=["colour", "gray"])
def test_colour_profile_is_applied(pixels, format):
    content = encode_image(convert_to_linear(pixels), format, icc_profile=create_linear_profile(), lossless=True)
    assert np.abs(decode_pixels(content) - pixels.astype(int)).max() <= 2


@pytest.mark.parametrize(
    "profile",
    [ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(), bytes(16) + b"RGB corrupt"],
    ids=["sRGB", "corrupt"],
)
def test_srgb_and_corrupt_profiles_change_nothing(profile):
    assert np.array_equal(decode_pixels(encode_image(COLOUR, icc_profile=profile)), COLOUR)


def test_mask_labels_are_not_colour_managed():
    assert np.array_equal(read_mask(encode_image(GRAY, icc_profile=create_linear_profile())), GRAY)


@pytest.mark.parametrize(("gamma", "expected"), [(100_000, 136), (45_455, 64)])
def test_png_gamma_is_applied(gamma, expected):
    assert decode_pixels(encode_png(1, 1, 8, 0, b"\0\x40", [(b"gAMA", struct.pack(">I", gamma))])) == expected


def encode_pdf(operators, images, form_operators=b""):
    """Return a page of 60 by 40 points. It can draw `images` as /I0, /I1, ..., and the form as /F."""

    def encode_stream(entries, data):
        return b"<<%b/Length %d>>stream\n%b\nendstream" % (entries, len(data), data)

    names = b"".join(b"/I%d %d 0 R" % (index, index + 6) for index in range(len(images)))
    resources = b"/Resources<</XObject<</F 5 0 R%b>>>>" % names
    image_entries = b"/Subtype/Image/Width %d/Height %d/ColorSpace/DeviceGray/BitsPerComponent 8/Filter/FlateDecode"
    objects = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        b"<</Type/Pages/Kids[3 0 R]/Count 1>>",
        b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 60 40]/Contents 4 0 R%b>>" % resources,
        encode_stream(b"", operators),
        encode_stream(b"/Subtype/Form/BBox[0 0 600 400]/Matrix[.5 0 0 .5 0 0]" + resources, form_operators),
        *(encode_stream(image_entries % image.shape[::-1], zlib.compress(image.tobytes())) for image in images),
    ]
    body = b"".join(b"%d 0 obj%b\nendobj\n" % item for item in enumerate(objects, 1))
    return b"%PDF-1.4\n" + body + b"trailer<</Root 1 0 R>>"


def test_pdf_scan_retains_its_resolution_in_a_form_or_in_strips():
    scan = GRAY.repeat(2, axis=0).repeat(2, axis=1)
    assert np.array_equal(
        decode_pixels(encode_pdf(b".2 0 0 .2 0 0 cm/F Do", [scan], b"600 0 0 400 0 0 cm/I0 Do")), scan
    )
    operators = b" ".join(b"q 60 0 0 10 0 %d cm/I%d Do Q" % (30 - 10 * index, index) for index in range(4))
    pixels = decode_pixels(encode_pdf(operators, np.split(scan, 4)))
    assert np.mean((pixels < 128) != (scan < 128)) < 0.02


def test_oversized_image_in_an_svg_is_rejected_from_its_header():
    uri = "data:image/png;base64," + base64.b64encode(encode_png(15_000, 15_000, 8, 0)).decode()
    with pytest.raises(LimitExceeded, match="pixels in embedded images"):
        read_content(f'<svg><image href="{uri}"/><image href="{uri}"/></svg>'.encode(), "a.svg")


def test_decompressed_page_size_is_limited(monkeypatch):
    monkeypatch.setattr(tiff, "MAX_PAGE_BYTES", GRAY.size)
    with pytest.raises(LimitExceeded, match="bytes on a decompressed page"):
        decode_pixels(encode_tiff(COLOUR, compression="zlib"))
