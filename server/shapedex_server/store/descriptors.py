"""The `descriptors` table, which stores the descriptors that are too expensive to compute at each start."""

from collections.abc import Mapping

import numpy as np

from shapedex_server.store.arrow import build_id_condition, register_table, to_binary_array
from shapedex_server.store.database import Cursor


def read_descriptors(cursor: Cursor, name: str, ids: np.ndarray) -> dict[int, bytes]:
    """Return the descriptor `name` of those of the shapes `ids` that have it, by id."""
    query = f"SELECT shape_id, value FROM descriptors WHERE name = ? AND {build_id_condition(cursor, 'shape_id', ids)}"
    return dict(cursor.execute(query, [name]).fetchall())


def count_descriptors(cursor: Cursor, name: str, ids: np.ndarray) -> int:
    """Return how many of the distinct shapes `ids` have the descriptor `name`."""
    query = f"SELECT count(*) FROM descriptors WHERE name = ? AND {build_id_condition(cursor, 'shape_id', ids)}"
    return cursor.execute(query, [name]).fetchall()[0][0]


def read_outline_hashes(cursor: Cursor, ids: np.ndarray) -> dict[int, int]:
    """Return a hash of the outline of each of the shapes `ids` that exists, by id."""
    query = f"SELECT id, hash(outline) FROM shapes WHERE {build_id_condition(cursor, 'id', ids)}"
    return dict(cursor.execute(query).fetchall())


def insert_descriptors(
    cursor: Cursor, name: str, values: Mapping[int, bytes], outline_hashes: Mapping[int, int]
) -> None:
    """Store the descriptor `name` of each shape in `values`, unless its outline has changed from `outline_hashes`."""
    ids = np.array(list(values), np.int64)
    current_hashes, stored = read_outline_hashes(cursor, ids), read_descriptors(cursor, name, ids)
    new_ids = [id_ for id_ in values if current_hashes.get(id_) == outline_hashes[id_] and id_ not in stored]
    register_table(
        cursor, "new_descriptors", id=np.array(new_ids, np.int64), value=to_binary_array(map(values.get, new_ids))
    )
    cursor.execute("INSERT INTO descriptors SELECT id, ?, value FROM new_descriptors", [name])
