"""The scale and the physical size of shapes, which follow from several sources.

In order of precedence, a pixel size is from `set_scale`, from the metadata key `pixel_size`, and from the add: its
options, a scale bar or the file's calibration.
"""

import json
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import numpy as np
from duckdb import DuckDBPyConnection

from shapedex_proto.common.errors import InvalidInput
from shapedex_proto.common.units import parse_metadata_pixel_size
from shapedex_server.store.arrow import build_id_condition, register_table

SIZE_EXPRESSION = """if({0} IS NOT NULL AND feret_length IS NOT NULL, {{
    'length': feret_length * {0}, 'breadth': feret_breadth * {0}, 'perimeter': perimeter * {0},
    'area': area * {0} * {0}, 'net_area': (area - hole_area) * {0} * {0}
}}, NULL)"""
"""The value of the column `size`, to be formatted with an expression for the pixel size."""

INVALID_PIXEL_SIZE = 0.0  # A metadata value that is not a pixel size. It leaves the shape without a scale.


def resolve_pixel_sizes(documents: Iterable[str | None], scale_inputs: np.ndarray) -> np.ndarray:
    """Return each shape's pixel size in mm, or NaN.

    Args:
        documents: The metadata of each shape, as JSON.
        scale_inputs: `(n, 2)` pixel sizes from `set_scale` and from the add, or NaN.
    """
    manual, default = scale_inputs.T
    from_metadata = _parse_pixel_sizes(documents)
    pixel_sizes = np.where(np.isnan(manual), np.where(np.isnan(from_metadata), default, from_metadata), manual)
    return np.where(pixel_sizes == INVALID_PIXEL_SIZE, np.nan, pixel_sizes)


def _parse_pixel_sizes(documents: Iterable[str | None]) -> np.ndarray:
    @cache
    def parse_document(text: str | None) -> float:
        return get_metadata_pixel_size(json.loads(text)) if text and "pixel_size" in text.lower() else np.nan

    return np.fromiter(map(parse_document, documents), np.float64)


def update_sizes(cursor: DuckDBPyConnection, documents: Mapping[int, str | None]) -> None:
    """Recompute `pixel_size` and `size` of the shapes whose new metadata is `documents`, by id."""
    ids, pixel_sizes = np.array(list(documents), np.int64), _parse_pixel_sizes(documents.values())
    condition = build_id_condition(cursor, "shapes.id", ids)
    register_table(cursor, "scale_patches", id=ids, value=pixel_sizes)
    pixel_size = f"nullif(coalesce(manual_pixel_size, nullif(value, 'NaN'), default_pixel_size), {INVALID_PIXEL_SIZE})"
    cursor.execute(f"""
        UPDATE shapes SET pixel_size = {pixel_size}, size = {SIZE_EXPRESSION.format(pixel_size)} FROM scale_patches
        WHERE shapes.id = scale_patches.id AND {condition} AND pixel_size IS DISTINCT FROM {pixel_size}
    """)


def get_metadata_pixel_size(metadata: Mapping[str, Any]) -> float:
    """Return the pixel size in `metadata`: NaN if it has none, and `INVALID_PIXEL_SIZE` if it is not a length."""
    value = next((value for key, value in metadata.items() if key.lower() == "pixel_size"), None)
    try:
        return np.nan if value is None or value == "" else parse_metadata_pixel_size(value)
    except InvalidInput:
        return INVALID_PIXEL_SIZE
