"""Reads and writes of the `images`, `signatures`, `figure_views` and `shared_images` tables."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from shapedex_server.store.arrow import (
    build_id_condition,
    register_table,
    to_binary_array,
    to_list_array,
    to_string_array,
)
from shapedex_server.store.collections import IMAGE_CHILD_TABLES
from shapedex_server.store.database import Cursor
from shapedex_server.store.rows import ImageRow, StoredFile

_IN_SOURCE = "(source = $1 OR id IN (SELECT image_id FROM shared_images WHERE source = $1))"


class Signatures(NamedTuple):
    """Image descriptors as columns, in order of image id. The rows of an image's figures follow its own row."""

    ids: np.ndarray
    paths: np.ndarray
    pages: np.ndarray
    figures: np.ndarray
    """The figure's number, or 0 for a whole image."""
    signatures: np.ndarray
    """Object array of int32 arrays; empty for a figure."""
    views: np.ndarray
    """Object array of copy-detection descriptors, as bytes."""
    blank: np.ndarray


def insert_images(cursor: Cursor, collection_id: int, images: Sequence[ImageRow]) -> None:
    """Store `images`, which already have their ids, with their descriptors."""
    integers = {
        name: np.array([getattr(row, name) or 0 for row in images])
        for name in ("id", "page", "width", "height", "file_size")
    }
    strings = {
        name: to_string_array(getattr(row, name) for row in images)
        for name in ("source", "path", "digest", "traced_with", "metadata", "metadata_by_name")
    }
    dropped = to_string_array(json.dumps(image.dropped) for image in images)
    thumbnails = to_binary_array(image.thumbnail for image in images)
    register_table(cursor, "new_images", **integers, **strings, dropped=dropped, thumbnail=thumbnails)
    cursor.execute(f"""
        INSERT INTO images BY NAME SELECT {collection_id} AS collection_id,
            * REPLACE (nullif(width, 0) AS width, nullif(height, 0) AS height) FROM new_images
    """)
    if rasters := [image for image in images if image.signature is not None]:
        register_table(
            cursor,
            "new_signatures",
            image_id=np.array([image.id for image in rasters], np.int64),
            signature=to_list_array(np.array([image.signature for image in rasters], np.int32)),
            blank=np.array([image.blank for image in rasters]),
            view=to_binary_array(image.view for image in rasters),
        )
        cursor.execute("INSERT INTO signatures BY NAME FROM new_signatures")
    if figures := [(image.id, *figure) for image in images for figure in image.figure_views.items()]:
        ids, numbers, views = zip(*figures, strict=True)
        register_table(
            cursor, "new_views", image_id=np.array(ids), figure=np.array(numbers), view=to_binary_array(views)
        )
        cursor.execute("INSERT INTO figure_views BY NAME FROM new_views")


def delete_images(cursor: Cursor, image_ids: Sequence[int]) -> np.ndarray:
    """Delete images with their descriptors and shapes, and return those shapes' ids. Orphan their annotations first."""
    if not image_ids:
        return np.empty(0, np.int64)
    condition = build_id_condition(cursor, "image_id", image_ids)
    shape_ids = cursor.execute(f"SELECT id FROM shapes WHERE {condition}").fetchnumpy()["id"]
    cursor.execute(f"DELETE FROM descriptors WHERE shape_id IN (SELECT id FROM shapes WHERE {condition})")
    for table in ("shapes", "original_shapes", *IMAGE_CHILD_TABLES):
        cursor.execute(f"DELETE FROM {table} WHERE {condition}")
    cursor.execute(f"DELETE FROM images WHERE {build_id_condition(cursor, 'id', image_ids)}")
    return np.asarray(shape_ids)


def share_images(cursor: Cursor, sources: Sequence[tuple[int, str]]) -> None:
    """Record for each `(image_id, source)` of `sources` that the source has the image's file too."""
    if sources:
        image_ids, names = zip(*sources, strict=True)
        register_table(cursor, "new_sources", image_id=np.array(image_ids), source=to_string_array(names))
        cursor.execute("INSERT INTO shared_images FROM new_sources EXCEPT FROM shared_images")


def release_images(cursor: Cursor, image_ids: Sequence[int], source: str) -> list[int]:
    """Remove `source` from `image_ids`, and return those that no other source has. The others are retained."""
    if not image_ids:
        return []
    query = f"SELECT DISTINCT image_id FROM shared_images WHERE {build_id_condition(cursor, 'image_id', image_ids)}"
    if shared_ids := {image_id for (image_id,) in cursor.execute(query).fetchall()}:
        condition = build_id_condition(cursor, "image_id", sorted(shared_ids))
        successors = f"(SELECT image_id, min(source) AS source FROM shared_images WHERE {condition} GROUP BY ALL) s"
        cursor.execute(
            f"UPDATE images i SET source = s.source FROM {successors} WHERE id = image_id AND i.source = ?", [source]
        )
        owner = "(SELECT source FROM images WHERE id = image_id)"
        cursor.execute(f"DELETE FROM shared_images WHERE {condition} AND source IN (?, {owner})", [source])
    return [image_id for image_id in image_ids if image_id not in shared_ids]


def find_images_by_path(cursor: Cursor, collection_id: int, paths: Sequence[str], source: str | None) -> list[int]:
    """Return the ids of the images at `paths`, which are files or directories. A `source` of None matches any."""
    if not paths:
        return []
    register_table(cursor, "selected_paths", path=to_string_array(path.rstrip("/\\") for path in paths))
    # Files are matched by equality, because a join on prefixes compares every pair.
    in_source = f"collection_id = {collection_id} AND ($1 IS NULL OR {_IN_SOURCE})"
    query = rf"""
        SELECT id FROM images WHERE {in_source} AND path IN (FROM selected_paths)
        UNION SELECT id FROM images i, (FROM selected_paths EXCEPT SELECT path FROM images WHERE {in_source}) d
        WHERE {in_source} AND starts_with(i.path, d.path) AND substr(i.path, length(d.path) + 1, 1) IN ('/', '\')
    """
    return cursor.execute(query, [source]).fetchnumpy()["id"].tolist()


def read_stored_files(cursor: Cursor, collection_id: int, paths: Sequence[str]) -> dict[str, list[StoredFile]]:
    """Return, for each of `paths`, the version that each source has added. A missing path has an empty list."""
    register_table(cursor, "selected_paths", path=to_string_array(paths))
    versions = defaultdict(list)
    for path, *fields in cursor.execute(f"""
        SELECT path, source, min(digest), if(count(traced_with) = count(*), min(traced_with), NULL),
            list(id ORDER BY id), list(page ORDER BY id), sum(coalesce(list_sum((dropped->'$[*].count')::BIGINT[]), 0)),
            coalesce(any_value(other_sources), [])
        FROM images
        LEFT JOIN (SELECT image_id AS id, list(source) AS other_sources FROM shared_images GROUP BY ALL) USING (id)
        WHERE collection_id = {collection_id} AND path IN (FROM selected_paths) GROUP BY ALL ORDER BY ALL
    """).fetchall():
        versions[path].append(StoredFile(*fields))
    return versions


def read_digests(cursor: Cursor, collection_id: int, source: str, digests: Sequence[str]) -> list[tuple[str, str]]:
    """Return the path and digest of each file of `source`. If `digests` is not empty, only files with one of them."""
    query = f"SELECT DISTINCT path, digest FROM images WHERE collection_id = {collection_id} AND {_IN_SOURCE}"
    if digests:
        return cursor.execute(f"{query} AND digest IN (SELECT unnest($2))", [source, list(digests)]).fetchall()
    return cursor.execute(query, [source]).fetchall()


def update_image_paths(cursor: Cursor, paths_by_id: dict[int, str]) -> None:
    """Set the paths of images, and rename their figures. Shapes from an outline file retain their names."""
    register_table(cursor, "renames", id=np.array(list(paths_by_id)), path=to_string_array(paths_by_id.values()))
    for table in ("shapes", "original_shapes"):
        cursor.execute(f"""
            UPDATE {table} SET name = parse_filename(r.path) || name[length(parse_filename(i.path)) + 1:]
            FROM renames r JOIN images i USING (id) WHERE image_id = r.id AND i.width IS NOT NULL
        """)
    cursor.execute("""
        UPDATE previous_images p SET path = r.path FROM renames r JOIN images i USING (id)
        WHERE (p.collection_id, p.source, p.path, p.page) = (i.collection_id, i.source, i.path, i.page);
        UPDATE images SET path = renames.path FROM renames WHERE images.id = renames.id
    """)


def update_image_metadata(cursor: Cursor, documents: dict[int, tuple[str | None, str | None]]) -> None:
    """Set the `metadata` and `metadata_by_name` of images to the pairs of JSON `documents`, by image id."""
    shared, by_name = (to_string_array(pair[index] for pair in documents.values()) for index in range(2))
    register_table(cursor, "patches", id=np.array(list(documents), np.int64), shared=shared, by_name=by_name)
    cursor.execute(
        "UPDATE images SET metadata = shared, metadata_by_name = by_name FROM patches p WHERE images.id = p.id"
    )


def find_pages_by_digest(cursor: Cursor, collection_id: int, digests: Sequence[str]) -> dict[tuple[str, int], int]:
    """Return the newest image id for each `(digest, page)` of the files with one of `digests`."""
    register_table(cursor, "selected_files", digest=to_string_array(digests))
    rows = cursor.execute(f"""
        SELECT digest, page, max(id) FROM images
        WHERE collection_id = {collection_id} AND digest IN (FROM selected_files) GROUP BY ALL
    """).fetchall()
    return {(digest, page): image_id for digest, page, image_id in rows}


def find_converted_pages(cursor: Cursor, collection_id: int, previous_ids: Sequence[int]) -> list[tuple[int, int]]:
    """Pair each of `previous_ids` with the ids of the later raster pages whose paths differ from its only in suffix."""
    stems = [rf"regexp_replace({alias}.path, '\.[^./\\]*$', '')" for alias in "pi"]
    return cursor.execute(f"""
        SELECT p.id, i.id FROM previous_images p JOIN images i ON {" = ".join(stems)} AND p.page = i.page
        WHERE {build_id_condition(cursor, "p.id", previous_ids)} AND i.collection_id = {collection_id}
            AND i.id > p.id AND i.width IS NOT NULL
    """).fetchall()


def read_pages(
    cursor: Cursor, collection_id: int, image_ids: Sequence[int], with_thumbnails: bool = True, table: str = "images"
) -> list[ImageRow]:
    """Return the rows `image_ids` of `table`, "images" or "previous_images", without their shapes or descriptors."""
    excluded = [
        "collection_id",
        *(["dropped"] if table == "images" else []),
        *([] if with_thumbnails else ["thumbnail"]),
    ]
    rows = cursor.sql(f"""
        SELECT * EXCLUDE ({", ".join(excluded)}) FROM {table}
        WHERE collection_id = {collection_id} AND {build_id_condition(cursor, "id", image_ids)} ORDER BY id
    """).to_dicts()
    return [ImageRow(**row) for row in rows]


def read_pages_of_shapes(cursor: Cursor, shape_ids: np.ndarray) -> dict[int, tuple[bytes, list[int]]]:
    """Return the thumbnail and the `[width, height]` of the page of each of `shape_ids` that came from an image."""
    rows = cursor.execute(f"""
        SELECT list(s.id), any_value(i.thumbnail), any_value([i.width, i.height])
        FROM shapes s JOIN images i ON i.id = image_id
        WHERE {build_id_condition(cursor, "s.id", shape_ids)} AND i.thumbnail IS NOT NULL GROUP BY i.id
    """).fetchall()
    return {shape_id: (thumbnail, size) for ids, thumbnail, size in rows for shape_id in ids}


def read_image_paths(cursor: Cursor, image_ids: Sequence[int]) -> list[str]:
    """Return the distinct paths of the images `image_ids`, sorted."""
    query = f"SELECT DISTINCT path FROM images WHERE {build_id_condition(cursor, 'id', image_ids)} ORDER BY path"
    return [path for (path,) in cursor.execute(query).fetchall()]


def read_image_ids(cursor: Cursor, collection_id: int) -> list[int]:
    query = f"SELECT id FROM images WHERE collection_id = {collection_id} ORDER BY id"
    return cursor.execute(query).fetchnumpy()["id"].tolist()


def read_images(cursor: Cursor, collection_id: int, image_ids: Sequence[int], with_thumbnails: bool) -> list[ImageRow]:
    """Return those of `image_ids` that are in the collection, in order of id, without their descriptors."""
    rows = cursor.execute(f"""
        SELECT path, page, width, height, id, metadata, {"thumbnail" if with_thumbnails else "NULL"},
            coalesce(blank, false),
            coalesce((SELECT list(s.id ORDER BY s.id) FROM shapes s WHERE s.image_id = i.id), []), dropped
        FROM images i LEFT JOIN signatures ON image_id = id
        WHERE collection_id = {collection_id} AND {build_id_condition(cursor, "id", image_ids)} ORDER BY id
    """).fetchall()
    return [replace(ImageRow(*row), dropped=json.loads(dropped)) for *row, dropped in rows]


def read_signatures(cursor: Cursor, collection_id: int, after: int) -> Signatures:
    """Return the descriptors of the images whose ids are greater than `after`."""
    columns = cursor.execute(f"""
        SELECT id, path, page, figure, signature, view, blank FROM images JOIN (
            SELECT image_id, 0 AS figure, signature, view, blank FROM signatures
            UNION ALL SELECT image_id, figure, [], view, false FROM figure_views
        ) ON image_id = id
        WHERE collection_id = {collection_id} AND id > {after} AND image_id > {after}
    """).fetchnumpy()
    order = np.lexsort((columns["figure"], columns["id"]))
    return Signatures(*(np.take(column, order) for column in columns.values()))
