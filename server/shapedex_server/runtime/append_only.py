"""Columns that grow at the end while earlier versions of them remain valid."""

import math
import mmap
import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from shapedex_proto.common.errors import StoreError
from shapedex_server.runtime.simd import allocate_aligned

_GROWTH_FACTOR = 1.5


@dataclass
class _Buffer:
    """Storage that several versions of a column share. Only the longest version may append in place."""

    array: np.ndarray
    row_count: int


class AppendOnlyTable:
    """Immutable columns. Appending returns a new table, in amortised time proportional to the appended rows.

    Only one thread at a time may append.

    Args:
        columns: Arrays whose first axis is the row.
        row_count: The number of rows in use; the rest of each array is spare capacity. By default, all rows.
        directories: For the index of each memory-mapped column, its `directory` as in `allocate_column`.
    """

    def __init__(
        self, columns: Sequence[np.ndarray], row_count: int | None = None, directories: Mapping[int, Path] | None = None
    ) -> None:
        self.columns = [column[:row_count] for column in columns]
        self._buffers = [_Buffer(*pair) for pair in zip(columns, map(len, self.columns), strict=True)]
        self._directories = directories or {}

    def extend(self, columns: Sequence[np.ndarray]) -> AppendOnlyTable:
        """Return a table with each array of `columns` appended to the column at the same index."""
        table = AppendOnlyTable([], directories=self._directories)
        for index, (buffer, old_rows, new_rows) in enumerate(zip(self._buffers, self.columns, columns, strict=True)):
            row_count = len(old_rows) + len(new_rows)
            if buffer.row_count != len(old_rows) or row_count > len(buffer.array):
                buffer = _Buffer(self._allocate_like(index, row_count), len(old_rows))
                buffer.array[: len(old_rows)] = old_rows
            buffer.array[len(old_rows) : row_count], buffer.row_count = new_rows, row_count
            table._buffers.append(buffer)
            table.columns.append(buffer.array[:row_count])
        return table

    def take(self, rows: np.ndarray) -> AppendOnlyTable:
        """Return a table with a copy of the rows at the integer indices `rows`."""
        arrays = [self._allocate_like(index, len(rows)) for index in range(len(self.columns))]
        for column, array in zip(self.columns, arrays, strict=True):
            column.take(rows, axis=0, out=array[: len(rows)], mode="clip")  # the default mode makes a second copy
        return AppendOnlyTable(arrays, len(rows), self._directories)

    def _allocate_like(self, index: int, row_count: int) -> np.ndarray:
        column = self.columns[index]
        return allocate_column(row_count, column.shape[1:], column.dtype, self._directories.get(index))


def get_available_bytes() -> int:
    """Return the size of the memory that can be allocated without swapping."""
    import psutil

    return psutil.virtual_memory().available


def allocate_column(
    row_count: int, row_shape: tuple[int, ...], dtype: np.dtype, directory: Path | None = None
) -> np.ndarray:
    """Return zeros with spare capacity. The operating system commits only the pages that are written.

    Args:
        row_count: The number of rows that will be used at first. The array has more.
        row_shape: The shape of one row.
        dtype: The element type.
        directory: If given, the array is mapped from an anonymous file there, so that its pages can be evicted.
            If that fails, as on a full disk, it is allocated in memory, provided that it fits.
    """
    shape = (int(row_count * _GROWTH_FACTOR) + 1, *row_shape)
    if not directory:
        return allocate_aligned(shape) if dtype == np.float32 else np.zeros(shape, dtype)
    byte_count = math.prod(shape) * dtype.itemsize
    try:
        directory.mkdir(exist_ok=True)
        with tempfile.TemporaryFile(dir=directory) as file:
            file.truncate(byte_count)
            if hasattr(os, "posix_fallocate"):  # otherwise a full disk raises SIGBUS at a later write
                os.posix_fallocate(file.fileno(), 0, byte_count)
            return np.ndarray(shape, dtype, mmap.mmap(file.fileno(), byte_count))
    except OSError as error:
        if byte_count < get_available_bytes() / 2:
            return allocate_column(row_count, row_shape, dtype)
        raise StoreError(
            f"cannot allocate {byte_count >> 20:,} MiB for the index in {directory}: {error.strerror}"
        ) from None
