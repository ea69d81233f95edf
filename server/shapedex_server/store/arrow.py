"""Transfer of NumPy columns to and from DuckDB through Arrow."""

from collections.abc import Iterable, Sequence
from typing import Any

import duckdb
import numpy as np
from arro3.core import (
    Array,
    DataType,
    RecordBatch,
    Table,
    fixed_size_list_array,
    list_array,
    list_flatten,
    list_offsets,
)

Cursor = duckdb.DuckDBPyConnection
type Ids = np.ndarray | Sequence[int]

_MAX_INLINE_IDS = 64  # A longer list takes more time to parse than to register as a table.


class RegisteredTable:
    """Columns that DuckDB can scan. A transaction references each table that it has registered until it ends."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def __arrow_c_stream__(self, requested_schema: object | None = None) -> object:
        return self._table.__arrow_c_stream__(requested_schema)

    def release(self) -> None:
        """Free the columns. The table must not be scanned again."""
        del self._table


def register_table(cursor: Cursor, table_name: str, /, **columns: Array | np.ndarray) -> RegisteredTable:
    """Expose `columns` to SQL as `table_name`, until `cursor` is closed or the name is registered again."""
    arrays: Any = {name: _to_array(column) for name, column in columns.items()}
    cursor.register(table_name, table := RegisteredTable(Table.from_pydict(arrays)))
    return table


def build_id_condition(cursor: Cursor, column: str, ids: Ids) -> str:
    """Return a SQL condition that `column` is one of `ids`, valid on `cursor` until the next call.

    The condition includes the range of `ids`, so that DuckDB skips the row groups outside it.
    """
    ids = np.asarray(ids, np.int64)
    if len(ids) <= _MAX_INLINE_IDS:
        return f"{column} IN ({', '.join(map(str, ids.tolist()))})" if len(ids) else "false"
    in_range = f"{column} BETWEEN {ids.min()} AND {ids.max()}"
    if (np.diff(ids) == 1).all():
        return in_range
    register_table(cursor, "selected_ids", id=ids)
    return f"{in_range} AND {column} IN (FROM selected_ids)"


def to_string_array(values: Iterable[str | None]) -> Array:
    return Array(list(values), DataType.large_string())


def to_binary_array(values: Iterable[bytes | None]) -> Array:
    return Array(list(values), DataType.large_binary())


def to_list_array(matrix: np.ndarray, is_valid: np.ndarray | None = None) -> Array:
    """Return each row of the `(n, m)` `matrix` as a list, or as NULL where the `(n,)` mask `is_valid` is false."""
    is_valid = np.ones(len(matrix), np.bool_) if is_valid is None else is_valid
    values = matrix if is_valid.all() else matrix[is_valid]
    return _split_array(_to_array(values.ravel()), is_valid * matrix.shape[1])


def to_outline_array(outlines: np.ndarray) -> Array:
    """Return each `(m, 2)` element of the object array `outlines` as a list of pairs, and None as NULL."""
    sizes = np.array([0 if outline is None else len(outline) for outline in outlines], np.int64)
    points = np.concatenate([np.empty((0, 2)), *outlines[sizes > 0]])
    return _split_array(fixed_size_list_array(_to_array(points.ravel()), 2), sizes)


def flatten_column(batch: RecordBatch, name: str, depth: int = 1) -> np.ndarray:
    """Return the numbers in the column `name` of `batch`, which contains lists nested `depth` levels deep."""
    column: Any = batch.column(name)
    for _ in range(depth):
        column = list_flatten(column)
    return column.to_numpy()


def split_outline_column(batch: RecordBatch, name: str) -> list[np.ndarray | None]:
    """Return the column `name` of `batch`, which contains lists of pairs, as `(m, 2)` arrays, and NULL as None."""
    points, offsets = flatten_column(batch, name, 2).reshape(-1, 2), list_offsets(batch.column(name)).to_numpy()
    return [outline if len(outline) else None for outline in np.split(points, offsets[1:-1])]


def _to_array(column: Array | np.ndarray) -> Array:
    return Array.from_numpy(np.ascontiguousarray(column)) if isinstance(column, np.ndarray) else column


def _split_array(values: Array, sizes: np.ndarray) -> Array:
    return list_array(_to_array(np.r_[0, np.cumsum(sizes, dtype=np.int64)]), values, mask=_to_array(sizes == 0))
