"""Reads and writes of the `shapes` and `original_shapes` tables."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from arro3.core import RecordBatchReader, list_offsets

from shapedex_proto.common.columns import EXTENT_COLUMNS, MEASURES
from shapedex_proto.common.ragged_arrays import RaggedArray, ShapeDataColumns
from shapedex_proto.common.series import denormalize_series
from shapedex_server.store.arrow import (
    Ids,
    build_id_condition,
    flatten_column,
    register_table,
    split_outline_column,
    to_binary_array,
    to_list_array,
    to_outline_array,
    to_string_array,
)
from shapedex_server.store.database import Cursor
from shapedex_server.store.rows import ShapeAttributes, ShapeRows, Thumbnail
from shapedex_server.store.scales import SIZE_EXPRESSION, update_sizes
from shapedex_server.store.scope import is_scoped

_BOX_COLUMNS = ("x", "y", "width", "height")
_MAX_FETCHED_ROWS = 64
_NULLABLE_COLUMNS = (*_BOX_COLUMNS, "area", "radius", "pixel_size", *EXTENT_COLUMNS)  # NULL if stored, else NaN.
_SCALE_INPUT_COLUMNS = ("manual_pixel_size", "default_pixel_size")
_STRING_COLUMNS = ("review_reason", "segmentation_method", "external_id")
_SERIES_PER_QUERY = 4096  # Bounds a batch's memory: DuckDB's public API sets a batch size only through pyarrow.


def insert_shapes(
    cursor: Cursor, collection_id: int, ids: np.ndarray, image_ids: np.ndarray, rows: ShapeRows, table: str = "shapes"
) -> None:
    """Store `rows` in `table` under the int64 `ids`. In `image_ids`, 0 denotes no image."""
    new_shapes = register_table(
        cursor,
        "new_shapes",
        id=ids,
        image_id=image_ids,
        name=to_string_array(rows.names),
        **dict(zip(_BOX_COLUMNS, rows.measures["box"].T, strict=True)),
        **{name: rows.measures[name] for name in ("area", "radius", "holes", "touches_border", "sax_shift")},
        metadata=to_string_array(rows.metadata),
        sax_word=to_string_array(rows.words),
        sax_error=rows.sax_errors,
        series=to_list_array(rows.series),
        outline=to_outline_array(rows.outlines),
        pose=to_list_array(rows.pose, ~np.isnan(rows.measures["area"])),
        thumbnail=to_binary_array(rows.thumbnails),
        confidence=rows.confidences,
        pixel_size=rows.pixel_sizes,
        **dict(zip((*EXTENT_COLUMNS, *_SCALE_INPUT_COLUMNS), (*rows.extents.T, *rows.scale_inputs.T), strict=True)),
        **{name: to_string_array(getattr(rows, f"{name}s")) for name in _STRING_COLUMNS},
    )
    nullable = ", ".join(f"nullif({name}, 'NaN') AS {name}" for name in (*_NULLABLE_COLUMNS, *_SCALE_INPUT_COLUMNS))
    size = "NULL" if np.isnan(rows.pixel_sizes).all() else SIZE_EXPRESSION.format("pixel_size")
    cursor.execute(f"""
        INSERT INTO {table} BY NAME SELECT {collection_id} AS collection_id, *, {size} AS size
        FROM (SELECT * REPLACE (nullif(image_id, 0) AS image_id, {nullable}) FROM new_shapes)
    """)
    new_shapes.release()


def delete_shapes(cursor: Cursor, ids: Ids, with_originals: bool = False) -> None:
    """Delete the shapes `ids` and their descriptors and, if `with_originals`, their rows in `original_shapes`."""
    if len(ids):
        for table in ("shapes", "original_shapes") if with_originals else ("shapes",):
            cursor.execute(f"DELETE FROM {table} WHERE {build_id_condition(cursor, 'id', ids)}")
        cursor.execute(f"DELETE FROM descriptors WHERE {build_id_condition(cursor, 'shape_id', ids)}")


def save_original_shapes(cursor: Cursor, ids: Ids) -> None:
    """Copy the shapes `ids` to `original_shapes`, unless they are already there."""
    condition = build_id_condition(cursor, "id", ids)
    cursor.execute(f"""
        INSERT INTO original_shapes BY NAME
        FROM shapes WHERE {condition} AND id NOT IN (SELECT id FROM original_shapes WHERE {condition})
    """)


def update_shapes(cursor: Cursor, ids: Ids, assignments: str) -> None:
    """Apply the SQL `assignments`, such as "confidence = 1", to the shapes `ids`."""
    cursor.execute(f"UPDATE shapes SET {assignments} WHERE {build_id_condition(cursor, 'id', ids)}")


def read_original_shapes(cursor: Cursor, collection_id: int, column: str, ids: Ids) -> list[dict[str, Any]]:
    """Return the rows, before any correction or rejection, of the shapes whose `column` is one of `ids`, by id."""
    condition = f"collection_id = {collection_id} AND {build_id_condition(cursor, column, ids)}"
    rows = {}
    for table in ("shapes", "original_shapes"):
        for batch in RecordBatchReader.from_arrow(cursor.sql(f"FROM {table} WHERE {condition}")):
            names = set(batch.schema.names) - {"series", "outline", "pose", "size"}
            columns: dict[str, Any] = {name: batch.column(name).to_pylist() for name in names}
            columns["series"] = list(flatten_column(batch, "series").reshape(batch.num_rows, -1))
            columns["outline"] = split_outline_column(batch, "outline")
            for index, shape_id in enumerate(columns["id"]):
                rows[shape_id] = {name: values[index] for name, values in columns.items()}
    return [rows[shape_id] for shape_id in sorted(rows)]


def read_image_ids_by_shape(cursor: Cursor, collection_id: int, ids: Ids) -> dict[int, int]:
    """Return the image id, or 0, of each of the shapes `ids` that is in the collection, in order of shape id."""
    condition = f"collection_id = {collection_id} AND {build_id_condition(cursor, 'id', ids)}"
    return dict(sorted(cursor.execute(f"SELECT id, coalesce(image_id, 0) FROM shapes WHERE {condition}").fetchall()))


def read_shape_metadata(cursor: Cursor, column: str, ids: Ids) -> list[tuple[int, int, str, str | None]]:
    """Return `(image_id, id, name, metadata)` of the shapes, even rejected ones, whose `column` is one of `ids`."""
    selection = f"SELECT image_id, id, name, metadata FROM {{}} WHERE {build_id_condition(cursor, column, ids)}"
    rows = cursor.execute(selection.format("original_shapes")).fetchall()
    return list({row[1]: row for row in rows + cursor.execute(selection.format("shapes")).fetchall()}.values())


def update_shape_metadata(cursor: Cursor, documents: dict[int, str | None]) -> None:
    """Set the metadata of shapes to the JSON `documents`, by shape id."""
    condition = build_id_condition(cursor, "shapes.id", list(documents))
    register_table(
        cursor, "patches", id=np.array(list(documents), np.int64), document=to_string_array(documents.values())
    )
    cursor.execute(f"UPDATE shapes SET metadata = document FROM patches WHERE shapes.id = patches.id AND {condition}")
    update_sizes(cursor, documents)


def find_ids_by_external_id(cursor: Cursor, collection_id: int, external_ids: Sequence[str | None]) -> np.ndarray:
    """Return the int64 id of the collection's shape that has each of `external_ids`, or 0 where there is none."""
    register_table(
        cursor, "selected_keys", external_id=to_string_array(external_ids), position=np.arange(len(external_ids))
    )
    matches = cursor.execute(f"""
        SELECT position, id FROM shapes JOIN selected_keys USING (external_id) WHERE collection_id = {collection_id}
    """).fetchnumpy()
    ids = np.zeros(len(external_ids), "<i8")
    ids[matches["position"]] = matches["id"]
    return ids


def read_ids(cursor: Cursor, collection_id: int) -> np.ndarray:
    """Return the ids of a collection's shapes, ascending."""
    return np.sort(cursor.execute(f"SELECT id FROM shapes WHERE collection_id = {collection_id}").fetchnumpy()["id"])


class Fingerprints(NamedTuple):
    """For each shape, in order of id, hashes of the columns that depend on its outline and of its other attributes."""

    ids: np.ndarray
    geometry: np.ndarray
    attributes: np.ndarray

    def is_equal(self, other: Fingerprints) -> bool:
        return all(map(np.array_equal, self, other, strict=True))


def read_fingerprints(cursor: Cursor, collection_id: int, ids: Ids | None = None) -> Fingerprints:
    """Return the fingerprints of a collection's shapes, or only of `ids`.

    The series is too large to hash. Its SAX word, shift and error, its radius and the pose represent it.
    """
    condition = "true" if ids is None else build_id_condition(cursor, "s.id", ids)
    columns = cursor.execute(f"""
        SELECT s.id, hash(sax_word, sax_shift, sax_error, radius, area, x, y, s.width, s.height, pose) AS geometry,
            hash(path, page, *COLUMNS(s.* EXCLUDE (series, outline, pose, thumbnail, size))) AS attributes
        FROM shapes s LEFT JOIN images ON images.id = image_id WHERE s.collection_id = {collection_id} AND {condition}
    """).fetchnumpy()
    order = np.argsort(columns["id"], kind="stable")
    return Fingerprints._make(np.take(column, order) for column in columns.values())


def read_attributes(cursor: Cursor, collection_id: int, ids: Ids) -> ShapeAttributes:
    """Return the attributes of those of the shapes `ids` that are in the collection, in order of id."""
    numbers = ", ".join(f"coalesce(s.{name}, 'NaN') AS {name}" for name in _NULLABLE_COLUMNS)
    strings = ", ".join(f"coalesce({name}, '') AS {name}s" for name in _STRING_COLUMNS)
    columns = cursor.execute(f"""
        SELECT s.id AS ids, name AS names, coalesce(path, '') AS images, coalesce(s.metadata::VARCHAR, '') AS metadata,
            sax_word AS words, confidence AS confidences, coalesce(page, 0) AS page, holes, touches_border, sax_shift,
            {numbers}, {strings}
        FROM shapes s LEFT JOIN images ON images.id = image_id
        WHERE s.collection_id = {collection_id} AND {build_id_condition(cursor, "s.id", ids)}
    """).fetchnumpy()
    measures = np.zeros(len(columns["ids"]), MEASURES)
    measures["box"] = np.stack([columns[name] for name in _BOX_COLUMNS], axis=1)
    for name in ("area", "radius", "page", "holes", "touches_border", "sax_shift"):
        measures[name] = columns[name]
    columns |= {"measures": measures, "pixel_sizes": columns["pixel_size"]}
    columns["extents"] = np.stack([columns[name] for name in EXTENT_COLUMNS], axis=1)
    order = np.argsort(columns["ids"], kind="stable")
    return ShapeAttributes._make(np.take(columns[name], order, axis=0) for name in ShapeAttributes._fields)


def read_series(
    cursor: Cursor, collection_id: int, ids: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]]:
    """Yield batches of those of `ids` that are in the collection, in any order.

    A batch is the `(n,)` ids, their `(n, length)` float32 series, the ids that have a pose, and those poses, flattened.
    """
    for chunk in np.split(ids, range(_SERIES_PER_QUERY, len(ids), _SERIES_PER_QUERY)):
        condition = f"collection_id = {collection_id} AND {build_id_condition(cursor, 'id', chunk)}"
        relation = cursor.sql(f"SELECT id, series, pose, pose IS NOT NULL AS has_pose FROM shapes WHERE {condition}")
        for batch in RecordBatchReader.from_arrow(relation):
            ids, has_pose = batch.column("id").to_numpy(), batch.column("has_pose").to_numpy()
            yield (
                ids,
                flatten_column(batch, "series").reshape(len(ids), -1),
                ids[has_pose],
                flatten_column(batch, "pose"),
            )


def _build_row_condition(cursor: Cursor, ids: np.ndarray) -> str:
    """Return the condition that a row of `shapes s` is one of `ids`, for a query that reads large columns.

    With a filter on `id`, DuckDB decodes 2,048 rows for each match. By `rowid` it fetches single rows, which is ten
    times faster for a few scattered shapes. A scoped cursor reads views, which have no `rowid`.
    """
    if is_scoped(cursor) or not 1 < len(ids) <= _MAX_FETCHED_ROWS:
        return build_id_condition(cursor, "s.id", ids)
    return f"s.rowid IN (SELECT rowid FROM shapes WHERE {build_id_condition(cursor, 'id', ids)})"


def read_shape_data(cursor: Cursor, ids: np.ndarray) -> Iterator[ShapeDataColumns]:
    """Yield batches of the series and outlines of those of `ids` that exist, in order of id."""
    query = f"SELECT id, series, outline FROM shapes s WHERE {_build_row_condition(cursor, ids)} ORDER BY id"
    for batch in RecordBatchReader.from_arrow(cursor.sql(query)):
        series_offsets, point_offsets = (list_offsets(batch.column(name)).to_numpy() for name in ("series", "outline"))
        yield ShapeDataColumns(
            batch.column("id").to_numpy(),
            RaggedArray(flatten_column(batch, "series"), series_offsets),
            RaggedArray(flatten_column(batch, "outline", 2).reshape(-1, 2), point_offsets),
        )


def read_outlines(cursor: Cursor, ids: np.ndarray) -> dict[int, np.ndarray | None]:
    """Return the `(m, 2)` outlines, as `(x, y)`, of those of `ids` that exist. A bare series has None."""
    relation = cursor.sql(f"SELECT id, outline FROM shapes WHERE {build_id_condition(cursor, 'id', ids)}")
    return {
        shape_id: outline
        for batch in RecordBatchReader.from_arrow(relation)
        for shape_id, outline in zip(
            batch.column("id").to_pylist(), split_outline_column(batch, "outline"), strict=True
        )
    }


def read_raw_series(cursor: Cursor, ids: np.ndarray) -> dict[int, np.ndarray]:
    """Return the series of those of `ids` that are bare series: as radii, unless their collection is z-scored."""
    rows = cursor.execute(f"""
        SELECT s.id, series, if(normalize = 'mean', radius, NULL) AS radius
        FROM shapes s JOIN collections c ON c.id = collection_id
        WHERE {build_id_condition(cursor, "s.id", ids)} AND area IS NULL
    """).fetchall()
    return {
        shape_id: np.array(series, np.float32)
        if radius is None
        else denormalize_series(np.array(series), "mean", radius)
        for shape_id, series, radius in rows
    }


def read_thumbnails(cursor: Cursor, ids: np.ndarray) -> dict[int, Thumbnail]:
    """Return the thumbnail of each of `ids` that came from a raster image."""
    rows = cursor.execute(f"""
        SELECT s.id, i.id, coalesce(s.thumbnail, i.thumbnail), s.thumbnail IS NOT NULL,
            if(s.thumbnail IS NULL, [0, 0, i.width, i.height], [s.x, s.y, s.width, s.height])
        FROM shapes s JOIN images i ON i.id = image_id
        WHERE {_build_row_condition(cursor, ids)} AND i.thumbnail IS NOT NULL
    """).fetchall()
    return {shape_id: Thumbnail(*fields) for shape_id, *fields in rows}
