"""PDF and SVG documents, rasterised by PDFium and resvg."""

import base64
import math
import re
import threading
import weakref
from contextlib import closing
from dataclasses import replace
from typing import Any
from xml.etree import ElementTree

from shapedex_server.readers.content import Pages, require_extra, translate_decoder_errors
from shapedex_server.readers.images import open_image, read_image
from shapedex_server.readers.limits import MAX_PAGES, MAX_PIXELS, check_limit
from shapedex_server.readers.pixels import convert_to_raster
from shapedex_server.readers.raster import Raster

VECTOR_PAGE_SCALE = 300 / 72  # Pixels per point for a page that is not a scan: 300 dpi.
MAX_VECTOR_PAGE_PIXELS = 36_000_000  # An A2 sheet at 300 dpi. Larger pages are rendered at a lower resolution.
MIN_SCAN_SCALE = 0.99  # An image under 72 dpi is a page background, not a scan.
SVG_SIZE = 2048  # Pixels on the longer side, so that a figure 1/20 as wide as the drawing has 100.
IMAGE_DATA_URI = re.compile(r"data:image/(png|jpe?g|gif|webp);base64,[\w+/=\s]*", re.ASCII)

# PDFium is not thread-safe, even across documents. The lock is reentrant, because the garbage collector may close a
# document on a thread that holds it.
_pdfium_lock = threading.RLock()


def read_pdf(content: bytes) -> Pages:
    """Return the pages of the PDF file `content`: scans at their native resolution, other pages at 300 dpi."""
    with require_extra("pdf"):
        import pypdfium2

    def decode_page(index: int) -> Raster:
        with (
            _pdfium_lock,
            translate_decoder_errors("PDF"),
            closing(document[index]) as page,
            closing(page.render(scale=_compute_scale(page), draw_annots=False, rev_byteorder=True)) as bitmap,
        ):
            return replace(convert_to_raster(bitmap.to_pil()), page=index + 1)

    with _pdfium_lock, translate_decoder_errors("PDF"):
        # The document remains open, because PDFium traverses the page tree for the first page that it loads.
        document = pypdfium2.PdfDocument(content)
        weakref.finalize(decode_page, _close_pdf, document)
        page_count = len(document)
    check_limit(page_count, MAX_PAGES, "pages")
    return Pages(page_count, decode_page)


def _close_pdf(document: Any) -> None:
    with _pdfium_lock:
        document.close()


def _compute_scale(page: Any) -> float:
    """Return the pixels per point for `page`: the highest resolution at which images cover half of it, if any."""
    from pypdfium2.raw import FPDF_PAGEOBJ_IMAGE

    page_area = math.prod(page.get_size())
    covered_area = 0.0  # A scan may be stored as several strips.
    for scale, area in sorted(map(_measure_image, page.get_objects(filter=[FPDF_PAGEOBJ_IMAGE])), reverse=True):
        covered_area += area
        if covered_area >= page_area / 2 and scale >= MIN_SCAN_SCALE:
            check_limit(page_area * scale**2, MAX_PIXELS, "pixels on a page")
            return scale * (1 - 1e-6)  # The bitmap size is rounded up, and one more pixel would resample the scan.
    return min(VECTOR_PAGE_SCALE, math.sqrt(MAX_VECTOR_PAGE_PIXELS / page_area))


def _measure_image(image: Any) -> tuple[float, float]:
    """Return the pixels per point of the page object `image` along its finer axis, and its area in square points."""
    width, height = image.get_px_size()
    check_limit(width * height, MAX_PIXELS, "pixels in an embedded image")
    matrix, form = image.get_matrix(), image.container
    while form is not None:
        matrix, form = matrix.multiply(form.get_matrix()), form.container
    area = abs(matrix.a * matrix.d - matrix.b * matrix.c)
    if not area:
        return 0.0, 0.0
    return max(width / math.hypot(matrix.a, matrix.b), height / math.hypot(matrix.c, matrix.d)), area


def read_svg(content: bytes) -> Pages:
    """Render the SVG file `content` without text, which depends on installed fonts, and without linked resources."""
    with require_extra("svg"):
        import resvg_py
    with translate_decoder_errors("SVG"):
        root = ElementTree.fromstring(content)
        for element in root.iter():
            _remove_external_links(element)
        check_limit(sum(map(_count_embedded_pixels, root.iter())), MAX_PIXELS, "pixels in embedded images")
        if not root.tag.startswith("{"):
            root.set("xmlns", "http://www.w3.org/2000/svg")
        text = ElementTree.tostring(root, encoding="unicode")
        return read_image(resvg_py.svg_to_bytes(text, width=SVG_SIZE, height=SVG_SIZE, dpi=96, skip_system_fonts=True))


def _remove_external_links(element: ElementTree.Element) -> None:
    """Remove each `href` that resvg would open as a local file, which for an image element includes "#name"."""
    is_image = element.tag.rpartition("}")[2] in ("image", "feImage")
    for attribute, target in list(element.attrib.items()):
        is_link = attribute.rpartition("}")[2] == "href"
        if is_link and not (IMAGE_DATA_URI.fullmatch(target) if is_image else target.startswith("#")):
            del element.attrib[attribute]


def _count_embedded_pixels(element: ElementTree.Element) -> int:
    """Return the pixel count of the images in the attributes of `element`, from their headers."""
    uris = filter(IMAGE_DATA_URI.fullmatch, element.attrib.values())
    return sum(math.prod(open_image(base64.b64decode(uri.partition(",")[2] + "==")).size) for uri in uris)
