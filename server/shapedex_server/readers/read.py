"""The readers' entry points, which select a decoder for a file's content. No reader opens a path."""

from collections.abc import Callable
from pathlib import PureWindowsPath

import numpy as np

from shapedex_proto.common.errors import InvalidInput
from shapedex_proto.common.formats import MAX_FILE_BYTES, TIFF_SIGNATURES
from shapedex_proto.common.tables import describe_assumed_encoding
from shapedex_server.readers.array_formats import read_npy, read_parquet
from shapedex_server.readers.content import Pages, Records
from shapedex_server.readers.coordinates import resolve_coordinates
from shapedex_server.readers.delimited import read_delimited
from shapedex_server.readers.documents import read_pdf, read_svg
from shapedex_server.readers.images import read_image
from shapedex_server.readers.json_formats import read_json
from shapedex_server.readers.landmark_formats import read_nts, read_tps
from shapedex_server.readers.limits import check_limit
from shapedex_server.readers.masks import decode_labels
from shapedex_server.readers.series_formats import read_arff, read_ts

# By suffix. Each takes the file's content and its stem, from which default shape names are derived.
RECORD_READERS: dict[str, Callable[[bytes, str], Records]] = {
    **dict.fromkeys((".csv", ".tsv", ".txt", ".xy"), read_delimited),
    **dict.fromkeys((".json", ".geojson"), read_json),
    ".tps": read_tps,
    ".nts": read_nts,
    ".ts": read_ts,
    ".arff": read_arff,
    ".npy": read_npy,
    ".parquet": read_parquet,
}


def read_content(content: bytes, filename: str, y_axis: str | None = None) -> Pages | Records:
    """Decode a file to pages of pixels or to records of shapes.

    Args:
        content: The file's bytes.
        filename: Provides the suffix and default shape names. May be "" for an image, whose format is detected.
        y_axis: "up" or "down": the direction of y in outline files that do not state it. None assumes the usual one.

    Raises:
        UnrelatedFileError: A text, table or JSON file contains no shapes.
        InvalidInput, LimitExceeded: The message states the cause, but not the path.
    """
    _check_size(content)
    path = PureWindowsPath(filename)  # Accepts both path separators.
    suffix = path.suffix.lower()
    if suffix in RECORD_READERS:
        result = resolve_coordinates(RECORD_READERS[suffix](content, path.stem), y_axis)
        if suffix not in (".npy", ".parquet") and (note := describe_assumed_encoding(content)):
            result.notes.append(note)
        return result
    if suffix in (".xlsx", ".xls", ".xlsb", ".ods"):
        raise InvalidInput("a workbook is read only as `metadata`; save a sheet of outlines or series as CSV")
    if content.startswith(b"%PDF-") or suffix == ".pdf":
        return read_pdf(content)
    if suffix == ".svg" or (not suffix and content[:64].lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<")):
        return read_svg(content)
    if content.startswith(TIFF_SIGNATURES):
        from shapedex_server.readers.tiff import read_tiff  # tifffile is slow to import.

        return read_tiff(content)
    return read_image(content)


def read_mask(content: bytes) -> np.ndarray:
    """Decode the mask or label image `content` to `(height, width)` integers in display orientation.

    Gray levels and palette indices are retained. Colours are numbered from 1, with 0 for black or, if the image has
    transparency, for the transparent region. A JPEG is thresholded at mid-gray to 0 and 1.
    """
    _check_size(content)
    return decode_labels(content)


def _check_size(content: bytes) -> None:
    if not content:
        raise InvalidInput("the file is empty")
    check_limit(len(content), MAX_FILE_BYTES, "bytes")
