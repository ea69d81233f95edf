"""The records of a large array file, of which only a few chunks are in memory at a time."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any

from shapedex_server.ingest.records import ShapeRecord
from shapedex_server.runtime.execution import CPU_COUNT

_CHUNK_BYTES = 4 << 20
_MAX_CHUNK_ROWS = 1024


def get_chunk_row_count(row_bytes: int, length: int) -> int:
    """Return the number of shapes in a chunk, if each occupies `row_bytes` in its file and has `length` samples."""
    return max(1, min(_MAX_CHUNK_ROWS, _CHUNK_BYTES // (row_bytes + 4 * length)))


class ChunkedRecords(Sequence[ShapeRecord]):
    """The concatenation of `load_chunk(index)` for each index of `chunk_sizes`. A chunk is recomputed when needed."""

    def __init__(self, load_chunk: Callable[[int], list[ShapeRecord]], chunk_sizes: Sequence[int]) -> None:
        self._load_chunk = lru_cache(2 * CPU_COUNT + 2)(load_chunk)  # Each thread's range overlaps two chunks.
        self._offsets = list(accumulate(chunk_sizes, initial=0))
        self._appended: list[ShapeRecord] = []

    def append(self, record: ShapeRecord) -> None:
        self._appended.append(record)

    def __len__(self) -> int:
        return self._offsets[-1] + len(self._appended)

    def __getitem__(self, index: Any) -> Any:
        if index >= self._offsets[-1]:
            return self._appended[index - self._offsets[-1]]
        chunk_index = bisect_right(self._offsets, index) - 1
        return self._load_chunk(chunk_index)[index - self._offsets[chunk_index]]

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)
