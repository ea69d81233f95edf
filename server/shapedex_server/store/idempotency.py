"""The responses of recent writes, stored in each write's transaction so that a retry has no effect."""

import time

from shapedex_proto.common.errors import InvalidInput
from shapedex_server.store.database import Cursor

RETENTION_SECONDS = 3600
"""Much longer than a client retries, and short enough that each write's scan of the table remains fast."""


def read_responses(cursor: Cursor, digests_by_key: dict[str, str]) -> dict[str, bytes]:
    """Return the stored responses of the request keys in `digests_by_key`. Each must be that of the same digest."""
    if not digests_by_key:
        return {}
    query = f"SELECT id, answer, request_digest FROM receipts WHERE id IN ({', '.join('?' * len(digests_by_key))})"
    rows = cursor.execute(query, list(digests_by_key)).fetchall()
    if any(digest not in (None, digests_by_key[key]) for key, _, digest in rows):
        raise InvalidInput("`request_id` was already used for a different request: send a new `request_id`")
    return {key: response for key, response, _ in rows}


def insert_responses(cursor: Cursor, rows: list[tuple[str, bytes, str]]) -> None:
    """Store each `(request key, serialized response, request digest)` of `rows`, and delete expired responses."""
    if rows:
        cursor.execute(f"DELETE FROM receipts WHERE written < {time.time() - RETENTION_SECONDS}")
        cursor.execute(
            f"INSERT INTO receipts SELECT unnest(?::VARCHAR[]), {time.time()}, unnest(?::BLOB[]), unnest(?::VARCHAR[])",
            [list(column) for column in zip(*rows, strict=True)],
        )
