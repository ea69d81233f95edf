"""The store's reads for image queries, and the `distinct_images` table of pairs marked as not duplicates."""

from collections.abc import Sequence
from typing import Any

from shapedex_server.store.arrow import build_id_condition
from shapedex_server.store.database import Cursor

type ContentKey = tuple[str, int]
"""The SHA-256 of a file, and a page number."""

_MAX_UNREDUCED_SIDE = 256  # The thumbnail of an image up to this size has all of its pixels.


def rank_images(cursor: Cursor, image_ids: Sequence[int]) -> list[int]:
    """Return those of `image_ids` that exist: most pixels first, then the least compressed, then the first added."""
    # Format 1 did not record file sizes. An unreduced thumbnail is smaller if its image had lost detail.
    query = f"""
        SELECT id FROM images WHERE {build_id_condition(cursor, "id", image_ids)}
        ORDER BY width::BIGINT * height DESC, CASE
            WHEN bool_and(file_size IS NOT NULL) OVER (PARTITION BY width::BIGINT * height) THEN file_size
            WHEN greatest(width, height) <= {_MAX_UNREDUCED_SIDE} THEN octet_length(thumbnail)
        END DESC, id
    """
    return [image_id for (image_id,) in cursor.execute(query).fetchall()]


def read_thumbnails(cursor: Cursor, image_ids: Sequence[int]) -> list[tuple[int, int, int, bytes]]:
    """Return the id, width, height and thumbnail of those of `image_ids` that exist."""
    condition = build_id_condition(cursor, "id", image_ids)
    return cursor.execute(f"SELECT id, width, height, thumbnail FROM images WHERE {condition}").fetchall()


def read_descriptor(cursor: Cursor, image_id: int) -> tuple[list[int], bytes, bool] | None:
    """Return the signature, copy detection record and blank flag of an image in any collection, if it has them."""
    rows = cursor.execute(f"SELECT signature, view, blank FROM signatures WHERE image_id = {image_id}").fetchall()
    return rows[0] if rows else None


def write_distinct_pair(cursor: Cursor, collection_id: int, keys: Sequence[ContentKey], is_distinct: bool) -> None:
    """Insert the unordered pair of `keys` if `is_distinct`, and otherwise delete it."""
    row = [collection_id, *min(keys), *max(keys)]
    columns = "collection_id", "digest", "page", "other_digest", "other_page"
    cursor.execute(f"DELETE FROM distinct_images WHERE {' AND '.join(f'{name} = ?' for name in columns)}", row)
    if is_distinct:
        cursor.execute(f"INSERT INTO distinct_images ({', '.join(columns)}) VALUES (?, ?, ?, ?, ?)", row)


def read_distinct_keys(
    cursor: Cursor, collection_ids: Sequence[int]
) -> tuple[list[tuple[ContentKey, ContentKey]], dict[int, ContentKey]]:
    """Return the pairs marked in any of `collection_ids`, and by id the keys of their images that are in a pair."""
    condition = build_id_condition(cursor, "collection_id", collection_ids)
    rows = cursor.execute(f"SELECT digest, page, other_digest, other_page FROM distinct_images WHERE {condition}")
    if not (pairs := [(row[:2], row[2:]) for row in rows.fetchall()]):
        return [], {}
    images = cursor.execute(f"""
        SELECT id, digest, page FROM images
        WHERE {condition} AND digest IN (SELECT unnest([digest, other_digest]) FROM distinct_images WHERE {condition})
    """)
    return pairs, {image_id: (digest, page) for image_id, digest, page in images.fetchall()}


def read_distinct_pairs(cursor: Cursor, collection_id: int) -> list[dict[str, Any]]:
    """Return a collection's marked pairs, each side with the id and path of one stored image that has its content."""
    return cursor.sql(f"""
        WITH marks AS (FROM distinct_images WHERE collection_id = {collection_id}), stored AS (
            SELECT DISTINCT ON (digest, page) digest, page, id, path FROM images
            WHERE digest IN (SELECT unnest([digest, other_digest]) FROM marks)
            ORDER BY collection_id != {collection_id}, id
        )
        SELECT {{'id': a.id, 'path': a.path, 'page': m.page, 'digest': m.digest}} AS image,
            {{'id': b.id, 'path': b.path, 'page': m.other_page, 'digest': m.other_digest}} AS other_image
        FROM marks m
        LEFT JOIN stored a ON a.digest = m.digest AND a.page = m.page
        LEFT JOIN stored b ON b.digest = m.other_digest AND b.page = m.other_page
        ORDER BY a.id, b.id, m.digest, m.page, m.other_digest, m.other_page
    """).to_dicts()
