"""Limits on the content of one file. Each is checked before the step whose cost it bounds."""

from shapedex_proto.common.errors import LimitExceeded
from shapedex_proto.common.formats import MAX_FILE_BYTES

MAX_PIXELS = 300_000_000  # Per page. An A3 sheet scanned at 1,200 dpi has 278 million.
MAX_PAGE_BYTES = 8 * MAX_PIXELS  # After decompression: the largest page in 16-bit RGBA.
MAX_PAGES = 10_000  # Per PDF or TIFF: several times the page count of the longest books.
MAX_RECORDS = 5_000_000  # Outlines or series per file. COCO's training set has under a million.
MAX_VALUES = MAX_FILE_BYTES // 2  # Numbers per file after decompression: as many as the largest text file contains.
MAX_EXPANSION_RATIO = 200  # Of decompressed bytes to file bytes. Exports of distinct shapes are below 5.
MIN_EXPANSION_LIMIT = 1 << 28  # Any file may decompress to this many bytes, regardless of the ratio.
BYTES_PER_VALUE = 8
MAX_METADATA_DEPTH = 32  # Nesting levels of lists and objects in one shape's metadata.


def check_limit(count: float, limit: int, unit: str) -> None:
    """Raise `LimitExceeded` if `count` exceeds `limit`. `unit` names what is counted, as in "pages"."""
    if count > limit:
        raise LimitExceeded(f"the file has {count:,.0f} {unit}; the limit is {limit:,}")


def check_decoded_size(byte_count: int, file_size: int) -> None:
    """Raise `LimitExceeded` if a file of `file_size` bytes may not decompress to `byte_count` bytes."""
    limit = min(max(MIN_EXPANSION_LIMIT, MAX_EXPANSION_RATIO * file_size), MAX_VALUES * BYTES_PER_VALUE)
    if byte_count > limit:
        raise LimitExceeded(
            f"the file decompresses to {byte_count:,} bytes or more; the limit is {limit:,} for a file of its size"
        )
