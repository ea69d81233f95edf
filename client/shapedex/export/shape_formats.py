"""Streaming shapes to Parquet, CSV, TPS and GeoJSON.

Arrow converts the numbers to text, several times as fast as `repr` and without holding the GIL.
"""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import batched, chain
from operator import attrgetter
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shapedex.export import ExportContent, ExportedBatch
from shapedex.export.text_formats import format_csv_row
from shapedex.results.columns import select_texts
from shapedex.shape import Shape
from shapedex_proto.common.errors import InvalidInput, NotFound
from shapedex_proto.common.formats import (
    EXPORT_COLUMNS,
    EXTRA_COLUMNS,
    GEOJSON_HOLES,
    GEOJSON_NAME,
    GEOJSON_PREFIX,
    GEOJSON_REVERSED,
    PARQUET_WRITER,
    TPS_DETAILS,
)
from shapedex_proto.common.ragged_arrays import RaggedArray
from shapedex_proto.common.series import denormalize_series

_BATCHES_PER_ROW_GROUP = 16  # A batch is about 1 MB, and the writer buffers a whole row group.
_THREAD_COUNT = min(os.process_cpu_count() or 1, 4)  # More threads would only wait for the GIL.
_PARQUET_TYPES = {
    "id": pa.int64(),
    **dict.fromkeys(("page", "holes", "sax_shift"), pa.int32()),
    **dict.fromkeys(("confidence", "pixel_size", "radius"), pa.float64()),
    **dict.fromkeys(("x", "y"), pa.list_(pa.float64())),
    "series": pa.list_(pa.float32()),
}
"""The other columns are strings."""
_PARQUET_COLUMNS = {
    "outlines": ("x", "y"),
    "series": ("series", "radius", "normalize"),
    "words": ("sax_word", "sax_shift"),
}

_get_attributes = attrgetter(*EXPORT_COLUMNS, *EXTRA_COLUMNS)


def write_parquet(file: BinaryIO, batches: Iterable[ExportedBatch], what: ExportContent | None) -> None:
    """Write the columns of `batches` that `what` selects."""
    names = chain(EXPORT_COLUMNS, EXTRA_COLUMNS, *([_PARQUET_COLUMNS[what]] if what else _PARQUET_COLUMNS.values()))
    schema = pa.schema({name: _PARQUET_TYPES.get(name, pa.string()) for name in names}, {"writer": PARQUET_WRITER})
    # Floats gain nothing from dictionaries or statistics.
    options = {"use_dictionary": ["image", "metadata", "normalize"], "write_statistics": ["id", "name"]}
    with pq.ParquetWriter(file, schema, compression="zstd", compression_level=1, **options) as writer:
        for group in batched(batches, _BATCHES_PER_ROW_GROUP, strict=False):
            writer.write_table(
                pa.Table.from_batches([_to_record_batch(batch, schema, what) for batch in group], schema)
            )


def write_csv(file: BinaryIO, batches: Iterable[ExportedBatch], what: ExportContent | None) -> None:
    """Write a row for each shape's word or series, or for each vertex of its outline."""
    batches = iter(batches)
    first = next(batches, None)
    format_shapes: Callable[[ExportedBatch], Iterable[str]]
    if what == "words":
        columns, format_shapes = ["sax_word", "sax_shift"], _format_word_rows
    elif what == "series":
        columns, format_shapes = (
            [f"r{index}" for index in range(first.data.series.sizes[0] if first else 0)],
            _format_series_rows,
        )
    else:
        columns = ["x", "y"] if what else ["x", "y", "value"]
        format_shapes = partial(_format_point_rows, has_value_column=not what)
    file.write(f"{format_csv_row([*EXPORT_COLUMNS, *EXTRA_COLUMNS, *columns])}\n".encode())
    file.writelines(_format_batches(chain([first] if first else [], batches), format_shapes))


def write_tps(file: BinaryIO, batches: Iterable[ExportedBatch], what: ExportContent | None) -> None:
    """Write a TPS specimen for each shape, with y up."""
    file.writelines(_format_batches(batches, _format_specimens))
    if not file.tell():
        raise NotFound("no shape is selected, and an empty TPS file is not valid: nothing was written")


def write_geojson(file: BinaryIO, batches: Iterable[ExportedBatch], what: ExportContent | None) -> None:
    """Write a GeoJSON polygon feature for each shape, with y up."""
    file.write(b'{"type": "FeatureCollection", "features": [')
    for index, features in enumerate(_format_batches(batches, _format_features)):
        file.write(features if index else features.removeprefix(b","))
    file.write(b"\n]}\n")


def _format_batches(
    batches: Iterable[ExportedBatch], format_shapes: Callable[[ExportedBatch], Iterable[str]]
) -> Iterator[bytes]:
    """Yield the text of each of `batches`, formatted in parallel."""

    def format_batch(batch: ExportedBatch) -> bytes:
        return "".join(format_shapes(batch)).encode()

    with ThreadPoolExecutor(_THREAD_COUNT) as pool:
        yield from pool.map(format_batch, batches, buffersize=_THREAD_COUNT + 1)


def _format_arrays(arrays: Sequence[np.ndarray], row_separator: str, column_separator: str = "") -> list[str]:
    """Return each of the `(m,)` or `(m, k)` float `arrays` as text, with the shortest digits that read back exactly."""
    if not arrays:
        return []
    values = np.concatenate(arrays)
    columns = [pa.array(column).cast(pa.string()) for column in values.reshape(len(values), -1).T]
    rows = pc.binary_join_element_wise(*columns, column_separator) if len(columns) > 1 else columns[0]
    offsets = np.cumsum([0, *map(len, arrays)], dtype=np.int32)
    return pc.binary_join(pa.ListArray.from_arrays(offsets, rows), row_separator).to_pylist()


def _list_shapes(batch: ExportedBatch) -> list[Shape]:
    return [Shape(batch.table, row) for row in range(len(batch.table.ids))]


def _get_extras(shape: Shape) -> dict[str, Any]:
    """Return the values of `EXTRA_COLUMNS` that `shape` has."""
    return {name: value for name in EXTRA_COLUMNS if (value := getattr(shape, name)) is not None}


def _get_raw_series(batch: ExportedBatch, row: int) -> np.ndarray:
    return denormalize_series(batch.data.series.get_row(row), batch.normalize, batch.table.measures["radius"][row])


def _check_outlines(batch: ExportedBatch) -> None:
    if not (sizes := batch.data.outlines.sizes).all():
        shape = Shape(batch.table, int(sizes.argmin()))
        raise InvalidInput(
            f"shape {shape.id} ({shape.name!r}) was added as a series and has no outline; "
            "export series, to .parquet or .csv"
        )


def _format_word_rows(batch: ExportedBatch) -> Iterator[str]:
    for shape in _list_shapes(batch):
        yield f"{format_csv_row([*_get_attributes(shape), shape.sax_word, shape.sax_shift])}\n"


def _format_series_rows(batch: ExportedBatch) -> Iterator[str]:
    series = [_get_raw_series(batch, row) for row in range(len(batch.table.ids))]
    for shape, values in zip(_list_shapes(batch), _format_arrays(series, ","), strict=True):
        yield f"{format_csv_row(_get_attributes(shape))},{values}\n"


def _format_point_rows(batch: ExportedBatch, has_value_column: bool) -> Iterator[str]:
    """Every row has the shape's id and name. The other attributes, which can be long, are only on its first row."""
    if not has_value_column:
        _check_outlines(batch)
    sizes = batch.data.outlines.sizes
    series = iter(_format_arrays([_get_raw_series(batch, row) for row in np.flatnonzero(sizes == 0).tolist()], "\n"))
    outlines = iter(_format_arrays(list(map(batch.data.outlines.get_row, np.flatnonzero(sizes).tolist())), "\n", ","))
    empty_cells = "," * (len(EXPORT_COLUMNS + EXTRA_COLUMNS) - 2)
    for shape, vertex_count in zip(_list_shapes(batch), sizes.tolist(), strict=True):
        lines, start, end = (
            (next(outlines), ",", ",\n" if has_value_column else "\n") if vertex_count else (next(series), ",,,", "\n")
        )
        separator = f"{end}{format_csv_row([shape.id, shape.name])}{empty_cells}{start}"
        yield f"{format_csv_row(_get_attributes(shape))}{start}{lines.replace('\n', separator)}{end}"


def _format_specimens(batch: ExportedBatch) -> Iterator[str]:
    outlines = _flip_y_axis(batch)
    for shape, outline, points in zip(_list_shapes(batch), outlines, _format_arrays(outlines, "\n", " "), strict=True):
        lines = ["LM=0", "OUTLINES=1", f"POINTS={len(outline)}", points]
        if shape.image:
            lines.append(f"IMAGE={_sanitize_tps_value(shape.image)}")
        lines.append(f"ID={_sanitize_tps_value(shape.name)}")
        if type(scale := shape.pixel_size or shape.metadata.get("scale")) in (int, float):
            lines.append(f"SCALE={scale!r}")
        attributes = {"holes": shape.holes, "metadata": shape.metadata, **_get_extras(shape)}
        if not shape.name or _sanitize_tps_value(shape.name) != shape.name:
            attributes["name"] = shape.name
        comment = json.dumps(attributes).replace("=", "\\u003d").replace("LM", "L\\u004d")
        yield "\n".join([*lines, f"COMMENT={TPS_DETAILS}{comment}\n"])


def _format_features(batch: ExportedBatch) -> Iterator[str]:
    """Yield each feature, preceded by a comma."""
    rings, members = [], []
    for shape, outline in zip(_list_shapes(batch), _flip_y_axis(batch), strict=True):
        ring, properties = (
            np.concatenate([outline, outline[:1]]),
            {GEOJSON_NAME: shape.name, GEOJSON_HOLES: shape.holes},
        )
        x, y = (ring - ring[0]).T
        if x[:-1] @ y[1:] < x[1:] @ y[:-1]:  # RFC 7946 requires counterclockwise exterior rings.
            ring, properties = ring[::-1], properties | {GEOJSON_REVERSED: True}
        properties |= {GEOJSON_PREFIX + name: value for name, value in _get_extras(shape).items()} | shape.metadata
        rings.append(ring)
        members.append(f'"id": {shape.id}, "properties": {json.dumps(properties, ensure_ascii=False)}')
    for text, points in zip(members, _format_arrays(rings, "], [", ", "), strict=True):
        yield f',\n{{"type": "Feature", {text}, "geometry": {{"type": "Polygon", "coordinates": [[[{points}]]]}}}}'


def _flip_y_axis(batch: ExportedBatch) -> list[np.ndarray]:
    """Return the outlines with y negated, which is lossless. Adding 0 converts -0 to 0."""
    _check_outlines(batch)
    return np.split(batch.data.outlines.values * (1.0, -1.0) + 0.0, batch.data.outlines.starts[1:])[:-1]


def _sanitize_tps_value(text: str) -> str:
    """Replace line breaks, `=` and `LM`: geomorph starts a specimen at `LM=` anywhere in a line, and Momocs at `LM`."""
    return re.sub(r"[=\x00-\x1f\x85\u2028\u2029]", "_", text.strip()).replace("LM", "Lm")


def _to_record_batch(batch: ExportedBatch, schema: pa.Schema, what: ExportContent | None) -> pa.RecordBatch:
    if what == "outlines":
        _check_outlines(batch)
    table, measures, rows = batch.table, batch.table.measures, np.arange(len(batch.table.ids))
    points, starts = batch.data.outlines
    columns = {
        "id": table.ids,
        "name": table.get_texts("names"),
        **{name: select_texts(table, f"{name}s", rows) for name in ("image", "review_reason", "external_id")},
        "page": pa.array(measures["page"], mask=measures["page"] == 0),
        "holes": measures["holes"],
        "metadata": [document or "{}" for document in table.get_texts("metadata")],
        "confidence": table.confidences,
        "pixel_size": pa.array(table.pixel_sizes, from_pandas=True),
        **{name: _to_list_array(RaggedArray(points[:, axis], starts)) for axis, name in enumerate("xy")},
        "series": _to_list_array(batch.data.series),
        "radius": pa.array(measures["radius"], from_pandas=True),
        "normalize": pa.repeat(batch.normalize, len(rows)),
        "sax_word": table.get_texts("words"),
        "sax_shift": measures["sax_shift"],
    }
    return pa.record_batch(columns, schema)


def _to_list_array(array: RaggedArray) -> pa.ListArray:
    """Convert `array` to an Arrow list array in which an empty row is null."""
    return pa.ListArray.from_arrays(array.starts.astype(np.int32), array.values, mask=pa.array(array.sizes == 0))
