"""Keyset pagination. A token is the key of a page's last row, so no write between pages repeats or skips a row."""

import json
import zlib
from bisect import bisect_right
from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import quote, unquote

from shapedex_proto.common.errors import InvalidInput
from shapedex_proto.common.validation import get_checked_field


def select_page(
    request: Any, rows: Any, get_key: Callable[[Any], int | str], scope: Sequence[int | str] = ()
) -> tuple[Any, str]:
    """Return the slice of `rows` that `request` selects with `page_size` and `page_token`, and the next token.

    `rows` are in the ascending order of `get_key`. `scope` identifies their selection: a token is valid only for the
    same kind of request with the same `scope`.
    """
    checksum = f"{zlib.crc32(json.dumps([request.DESCRIPTOR.name, *scope]).encode()):08x}"
    start = 0
    if request.page_token:
        prefix, _, key = request.page_token.partition("-")
        try:
            if prefix != checksum:
                raise ValueError
            start = bisect_right(rows, type(get_key(rows[0]))(unquote(key)), key=get_key) if len(rows) else 0
        except ValueError:
            raise InvalidInput(
                f"page_token must be a next_page_token of this listing, got {request.page_token[:80]!r}"
            ) from None
    stop = start + get_checked_field(request, "page_size", 1, default=len(rows))
    return rows[start:stop], f"{checksum}-{quote(str(get_key(rows[stop - 1])))}" if stop < len(rows) else ""
