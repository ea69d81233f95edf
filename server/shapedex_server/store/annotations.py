"""Reads and writes of the `annotations` and `previous_images` tables.

An annotation is attached, to a shape or a page of `images`, or else orphaned. An orphan retains the identity of its
figure: the outline in its own row, and the page's digest and thumbnail in `previous_images`.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from arro3.core import RecordBatchReader

from shapedex_server.store.arrow import (
    Cursor,
    Ids,
    build_id_condition,
    register_table,
    split_outline_column,
    to_outline_array,
    to_string_array,
)
from shapedex_server.store.collections import allocate_ids
from shapedex_server.store.rows import ImageRow, to_object_array

_FLAGS = ("is_page", "is_added", "is_confirmed", "is_rejected", "is_orphaned")
_OUTLINES = ("figure_outline", "outline")
_IMAGE_COLUMNS = "id, collection_id, source, path, page, width, height, digest, metadata_by_name, thumbnail"


@dataclass(frozen=True, eq=False)
class Annotation:
    """One row of `annotations`, whose columns schema.sql describes. An id of 0 denotes NULL, or a new row."""

    id: int = 0
    image_id: int = 0
    shape_id: int = 0
    is_page: bool = False
    metadata: dict[str, Any] = field(default_factory=dict)
    pixel_size: float | None = None
    is_added: bool = False
    is_confirmed: bool = False
    is_rejected: bool = False
    is_orphaned: bool = False
    figure_name: str | None = None
    figure_outline: np.ndarray | None = None
    outline: np.ndarray | None = None

    @property
    def overrides_tracing(self) -> bool:
        """Whether its shape's traced row must be retained in `original_shapes`."""
        return self.is_confirmed or self.is_rejected or self.outline is not None

    @property
    def is_empty(self) -> bool:
        return not (self.metadata or self.pixel_size or self.overrides_tracing)

    def merge(self, newer: Annotation) -> Annotation:
        """Return this annotation updated with the values of `newer`, which is about the same figure or page."""
        return replace(
            self,
            id=newer.id or self.id,
            metadata=self.metadata | newer.metadata,
            pixel_size=newer.pixel_size or self.pixel_size,
            is_added=self.is_added or newer.is_added,
            is_confirmed=self.is_confirmed or newer.is_confirmed,
            is_rejected=self.is_rejected or newer.is_rejected,
            outline=self.outline if newer.outline is None else newer.outline,
        )


def read_annotations(
    cursor: Cursor, collection_id: int, column: str, ids: Ids, condition: str = "true"
) -> list[Annotation]:
    """Return the annotations whose `column` is one of `ids` and that satisfy the SQL `condition`, in order of id."""
    if not len(ids):
        return []
    scalars = ("id", "image_id", "shape_id", "metadata", "pixel_size", "figure_name", *_FLAGS)
    relation = cursor.sql(f"""
        SELECT * REPLACE (coalesce(image_id, 0) AS image_id, coalesce(shape_id, 0) AS shape_id) FROM annotations
        WHERE collection_id = {collection_id} AND {build_id_condition(cursor, column, ids)} AND {condition}
    """)
    annotations = []
    for batch in RecordBatchReader.from_arrow(relation):
        columns: dict[str, Any] = {name: batch.column(name).to_pylist() for name in scalars}
        columns["metadata"] = [json.loads(text or "{}") for text in columns["metadata"]]
        columns |= {name: split_outline_column(batch, name) for name in _OUTLINES}
        annotations += [
            Annotation(**dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True)
        ]
    return sorted(annotations, key=lambda annotation: annotation.id)


def write_annotations(cursor: Cursor, collection_id: int, annotations: Sequence[Annotation]) -> list[int]:
    """Insert `annotations`, each replacing any row with its id, and return their ids. Empty ones are deleted."""
    delete_annotations(cursor, collection_id, [annotation.id for annotation in annotations if annotation.id])
    if not (rows := [annotation for annotation in annotations if not annotation.is_empty]):
        return []
    columns: dict[str, Any] = {
        name: np.array([getattr(row, name) for row in rows]) for name in ("id", "image_id", "shape_id", *_FLAGS)
    }
    if new_count := np.count_nonzero(is_new := columns["id"] == 0):
        columns["id"][is_new] = allocate_ids(cursor, "annotation", int(new_count)) + np.arange(new_count)
    register_table(
        cursor,
        "new_annotations",
        **columns,
        **{name: to_outline_array(to_object_array([getattr(row, name) for row in rows])) for name in _OUTLINES},
        metadata=to_string_array(json.dumps(row.metadata) if row.metadata else None for row in rows),
        pixel_size=np.array([row.pixel_size or 0.0 for row in rows]),
        figure_name=to_string_array(row.figure_name for row in rows),
    )
    nullable = ", ".join(f"nullif({name}, 0) AS {name}" for name in ("image_id", "shape_id", "pixel_size"))
    cursor.execute(f"""
        INSERT INTO annotations BY NAME SELECT {collection_id} AS collection_id, * REPLACE ({nullable})
        FROM new_annotations
    """)
    return columns["id"].tolist()


def delete_annotations(
    cursor: Cursor, collection_id: int, ids: Ids, condition: str = "true", column: str = "id"
) -> None:
    """Delete the annotations whose `column` is one of `ids` and that satisfy the SQL `condition`."""
    if len(ids):
        condition = f"{build_id_condition(cursor, column, ids)} AND {condition}"
        cursor.execute(f"DELETE FROM annotations WHERE collection_id = {collection_id} AND {condition}")


def orphan_annotations(cursor: Cursor, column: str, ids: Ids) -> list[int]:
    """Orphan the attached annotations whose `column` is one of `ids`, and return their ids.

    It must run before their shapes and images are deleted.
    """
    condition = f"{build_id_condition(cursor, column, ids)} AND NOT is_orphaned"
    if not len(ids) or not (
        rows := cursor.execute(f"SELECT id, image_id FROM annotations WHERE {condition}").fetchall()
    ):
        return []
    annotation_ids, image_ids = zip(*rows, strict=True)
    in_images = f"image_id BETWEEN {min(image_ids)} AND {max(image_ids)} AND image_id IN (SELECT image_id FROM orphans)"
    register_table(cursor, "orphans", id=np.array(annotation_ids), image_id=np.array(image_ids))
    figure = "SELECT id, image_id, name, area, outline, series FROM {} WHERE {}"
    cursor.execute(f"""
        INSERT INTO previous_images SELECT {_IMAGE_COLUMNS} FROM images
        WHERE id IN (SELECT image_id FROM orphans) AND id NOT IN (SELECT id FROM previous_images);

        INSERT INTO annotations BY NAME
        WITH figures AS NOT MATERIALIZED (
            {figure.format("original_shapes", in_images)} UNION ALL
            {figure.format("shapes", in_images)} AND id NOT IN (SELECT id FROM original_shapes)
        ), largest_figures AS (
            SELECT image_id, arg_max(id, coalesce(area, 0)) AS id, count(*) = 1 AS is_only FROM figures GROUP BY ALL
        )
        SELECT a.* REPLACE (
            NULL AS shape_id, true AS is_orphaned, if(is_page AND NOT is_only, NULL, f.name) AS figure_name,
            coalesce(f.outline, list_transform(f.series, lambda value, index: [index, value]::DOUBLE[2]))
                AS figure_outline
        )
        FROM (FROM annotations WHERE id IN (SELECT id FROM orphans)) a
        LEFT JOIN largest_figures s USING (image_id) LEFT JOIN figures f ON f.id = coalesce(a.shape_id, s.id);

        DELETE FROM annotations WHERE id IN (SELECT id FROM orphans) AND NOT is_orphaned
    """)
    return sorted(annotation_ids)


def read_previous_images(
    cursor: Cursor, collection_id: int, paths: Sequence[str], digests: Sequence[str]
) -> list[ImageRow]:
    """Return the pages with orphaned annotations that had one of `paths` or one of `digests`, oldest first."""
    if not cursor.execute(f"SELECT id FROM previous_images WHERE collection_id = {collection_id} LIMIT 1").fetchall():
        return []
    register_table(cursor, "selected_paths", path=to_string_array(paths))
    register_table(cursor, "selected_digests", digest=to_string_array(digests))
    relation = cursor.sql(f"""
        SELECT * EXCLUDE (collection_id) FROM previous_images WHERE collection_id = {collection_id} AND id IN (
            SELECT id FROM previous_images JOIN selected_paths USING (path)
            UNION SELECT id FROM previous_images JOIN selected_digests USING (digest)
        ) ORDER BY id
    """)
    return [ImageRow(**row) for row in relation.to_dicts()]


def insert_previous_image(cursor: Cursor, collection_id: int, image: ImageRow) -> None:
    """Insert `image` into `previous_images`, replacing any row with its id."""
    names = _IMAGE_COLUMNS.split(", ")
    values = [collection_id if name == "collection_id" else getattr(image, name) for name in names]
    cursor.execute(f"DELETE FROM previous_images WHERE id = {image.id}")
    cursor.execute(f"INSERT INTO previous_images ({_IMAGE_COLUMNS}) VALUES ({', '.join('?' * len(names))})", values)


def delete_unused_previous_images(cursor: Cursor) -> None:
    cursor.execute("DELETE FROM previous_images WHERE id NOT IN (SELECT image_id FROM annotations WHERE is_orphaned)")


def count_rejections(cursor: Cursor, image_ids: Ids) -> int:
    """Return the number of figures on the pages `image_ids` that a person deleted."""
    condition = f"{build_id_condition(cursor, 'image_id', image_ids)} AND is_rejected AND NOT is_orphaned"
    return cursor.execute(f"SELECT count(*) FROM annotations WHERE {condition}").fetchall()[0][0]


def read_annotation_ids(cursor: Cursor, collection_id: int, only_orphans: bool, image_ids: Ids | None) -> np.ndarray:
    """Return the ascending ids of a collection's annotations, optionally only orphans or those of `image_ids`."""
    conditions = [f"collection_id = {collection_id}", "is_orphaned" if only_orphans else "true"]
    conditions += [] if image_ids is None else [build_id_condition(cursor, "image_id", image_ids)]
    return np.sort(cursor.execute(f"SELECT id FROM annotations WHERE {' AND '.join(conditions)}").fetchnumpy()["id"])


def read_annotation_summaries(cursor: Cursor, ids: Ids) -> list[dict[str, Any]]:
    """Return the annotations `ids`, in order, each with its file and page and the name and box of its figure."""
    return cursor.sql(f"""
        WITH selected AS (
            SELECT *, [point[1] FOR point IN figure_outline] AS xs, [point[2] FOR point IN figure_outline] AS ys
            FROM annotations WHERE {build_id_condition(cursor, "id", ids)}
        ), figures AS (
            SELECT id, name, x, y, width, height FROM shapes WHERE id IN (SELECT shape_id FROM selected)
            UNION ALL SELECT id, name, x, y, width, height FROM original_shapes
            WHERE id IN (SELECT shape_id FROM selected WHERE is_rejected)
        )
        SELECT a.id, coalesce(i.path, p.path) AS image, coalesce(i.page, p.page) AS page,
            if(is_page, NULL, coalesce(f.name, figure_name)) AS name, shape_id,
            CASE
                WHEN f.x IS NOT NULL THEN [f.x, f.y, f.width, f.height]
                WHEN is_orphaned AND NOT is_page AND p.width IS NOT NULL
                THEN [list_min(xs), list_min(ys), list_max(xs) - list_min(xs), list_max(ys) - list_min(ys)]
            END AS box,
            a.metadata, outline, pixel_size, is_added, is_confirmed, is_rejected, is_orphaned
        FROM selected a LEFT JOIN figures f ON f.id = shape_id LEFT JOIN images i ON i.id = image_id
        LEFT JOIN previous_images p ON p.id = image_id ORDER BY a.id
    """).to_dicts()
