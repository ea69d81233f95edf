"""Writing shapes and result tables to a file in the format of its suffix. Arrow libraries are imported on first use."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

from shapedex.atomic_write import open_atomic
from shapedex.export.text_formats import write_csv, write_json
from shapedex.files import PathLike
from shapedex.shape import ShapeTable
from shapedex_proto.common.errors import InvalidInput
from shapedex_proto.common.formats import EXPORT_COLUMNS, GEOJSON_NAME, PARQUET_WRITER, TPS_DETAILS
from shapedex_proto.common.ragged_arrays import ShapeDataColumns
from shapedex_proto.common.series import Normalization

ExportContent = Literal["outlines", "series", "words"]

_SHAPE_SUFFIXES = (".parquet", ".csv", ".tps", ".geojson")
_TABLE_SUFFIXES = (".parquet", ".csv", ".json")


class ExportedBatch(NamedTuple):
    """The attributes and the outlines and series of the same shapes, in the same order."""

    table: ShapeTable
    data: ShapeDataColumns
    normalize: Normalization


def write_shapes(path: PathLike, batches: Iterable[ExportedBatch], *, what: ExportContent | None = None) -> int:
    """Stream `batches` to `path`, in the format of its suffix, and return the number of shapes.

    Without `what`, Parquet stores every column, and CSV stores each shape's outline, or its series if it has none.
    TPS and GeoJSON store only outlines.
    """
    suffix = _validate_suffix(path, _SHAPE_SUFFIXES)
    if what not in (None, *get_args(ExportContent)):
        raise InvalidInput(f"`what` must be one of {', '.join(get_args(ExportContent))}, got {what!r}")
    if suffix in (".tps", ".geojson") and what not in (None, "outlines"):
        raise InvalidInput(f"{path}: a {suffix} file stores outlines only; write {what} to .parquet or .csv")
    from shapedex.export import shape_formats

    row_counts = []

    def count_rows(batch: ExportedBatch) -> ExportedBatch:
        row_counts.append(len(batch.table.ids))
        return batch

    with open_atomic(Path(path)) as temporary, temporary.open("wb") as file:
        getattr(shape_formats, f"write_{suffix[1:]}")(file, map(count_rows, batches), what)
    return sum(row_counts)


def write_table(path: PathLike, table: Any) -> None:
    """Write `table`, any object with `__arrow_c_stream__`, to `path` in the format of its suffix."""
    from shapedex.export.arrow import read_rows, write_table_parquet

    suffix = _validate_suffix(path, _TABLE_SUFFIXES)
    with open_atomic(Path(path)) as temporary:
        if suffix == ".parquet":
            return write_table_parquet(temporary, table)
        with temporary.open("w", encoding="utf-8", newline="") as stream:
            (write_csv if suffix == ".csv" else write_json)(stream, *read_rows(table))


def is_export(content: bytes) -> bool:
    """Return whether `content` was written by `write_shapes`."""
    markers = (f"COMMENT={TPS_DETAILS}{{", f'"{GEOJSON_NAME}"', PARQUET_WRITER)
    return content.startswith(",".join(EXPORT_COLUMNS).encode()) or any(
        marker.encode() in content for marker in markers
    )


def _validate_suffix(path: PathLike, supported: tuple[str, ...]) -> str:
    if (suffix := Path(path).suffix.lower()) not in supported:
        raise InvalidInput(f"{path}: the file name must end in one of {', '.join(supported)}, which selects the format")
    return suffix
