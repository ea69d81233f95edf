"""The behaviour that all results share: sequence access, conversion to tables, and rendering."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterator
from datetime import date, datetime
from decimal import Decimal
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, Protocol, overload

import numpy as np

from shapedex.renderers import call_renderer
from shapedex.transports import Transport
from shapedex_proto.common.defaults import DEFAULT_K

type Column = np.ndarray | list[Any]
"""An array, with NaN for a missing number, or a list of strings, integers, booleans or lists, with None."""
type MetadataKeys = Container[str] | None

METADATA_DOCUMENTS: Container[str] = frozenset({""})
"""As `keys`, this yields each side's metadata as one column of JSON documents."""

REPR_ROW_COUNT = 10
_ITERATION_BATCH_SIZE = 4096


class IsoDateColumn(list[str | None]):
    """ISO 8601 strings, which become dates or timestamps in Arrow and pandas."""

    def parse_values(self) -> list[date | None]:
        parse = (
            date.fromisoformat
            if all(len(text) == len("YYYY-MM-DD") for text in self if text)
            else datetime.fromisoformat
        )
        return [parse(text) if text else None for text in self]


class CollectionHandle(Protocol):
    """The part of `Collection` that results and their renderers use."""

    name: str
    title: str
    normalize: str
    objects: str
    image_count: int
    transport: Transport
    shapes: Callable[..., Any]
    images: Callable[..., Any]
    trace: Callable[..., Any]
    neighbour_distances: Callable[..., np.ndarray]

    def __len__(self) -> int: ...


class QueryContext(NamedTuple):
    """The query that produced a result."""

    collection: CollectionHandle
    request: Any
    """The protobuf request."""
    other: CollectionHandle | None = None
    query: Any = None
    """The `query` or `image` argument."""

    @property
    def across(self) -> str:
        """The `across` option, or an empty string."""
        return getattr(getattr(self.request, "pairing", self.request), "across", "")


class Reportable:
    """An object that renders as an HTML report and in a notebook."""

    def report(self, path: str | os.PathLike[str]) -> Path:
        """Write a self-contained HTML page to `path`, and return the path."""
        return call_renderer("report_file", self, path)

    def _repr_html_(self) -> str | None:
        return call_renderer("notebook", self)


class Result[Row](Reportable, ABC):
    """A sequence of typed rows, stored as columns. Polars, DuckDB and other Arrow consumers read it directly.

    It is not registered as a `Sequence`, because data frames would then read its rows instead of its columns.
    """

    origin: QueryContext
    approximate: bool = False
    """Whether a better match may have been missed."""
    threshold: float | None = None
    """The threshold that was passed or estimated, if any."""

    @property
    def exact(self) -> bool:
        """Whether the result equals that of brute force."""
        return not self.approximate

    @property
    def is_truncated(self) -> bool:
        """Whether the default `k` may have truncated the result."""
        request = self.origin.request
        if not hasattr(request, "options") or getattr(request, "each", False):
            return False
        return len(self) == DEFAULT_K and not (request.options.HasField("k") or request.options.HasField("threshold"))

    @abstractmethod
    def columns(self, keys: MetadataKeys = None) -> dict[str, Column]:
        """Return the result as a flat table, with all metadata or only the lower-case metadata `keys`."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def _get_rows(self, start: int, stop: int) -> list[Row]: ...

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> list[Row]: ...
    def __getitem__(self, index: int | slice) -> Row | list[Row]:
        rows = range(len(self))[index]
        if isinstance(rows, int):
            return self._get_rows(rows, rows + 1)[0]
        return self._get_rows(rows.start, rows.stop) if rows and rows.step == 1 else [self[row] for row in rows]

    def __iter__(self) -> Iterator[Row]:
        for start in range(0, len(self), _ITERATION_BATCH_SIZE):
            yield from self._get_rows(start, min(start + _ITERATION_BATCH_SIZE, len(self)))

    def __eq__(self, other: object) -> bool:
        return list(self) == list(other) if isinstance(other, Result | list) else NotImplemented

    def __repr__(self) -> str:
        summary = f"{len(self):,} rows, {'approximate' if self.approximate else 'exact'}"
        if self.threshold is not None:
            summary += f", threshold {self.threshold:g}"
        if reason := getattr(self, "query_review_reason", None):
            summary += f", low-confidence query: {reason}"
        lines = [f"{type(self).__name__} ({summary})", *map(repr, self[:REPR_ROW_COUNT])]
        return "\n  ".join([*lines, "…"] if len(self) > REPR_ROW_COUNT else lines)

    def __arrow_c_stream__(self, requested_schema: object | None = None) -> object:
        return to_arrow_table(self.columns()).__arrow_c_stream__(requested_schema)

    def to_pandas(self) -> Any:
        """Return the table as a pandas data frame. Unlike `DataFrame.from_arrow`, this does not need pyarrow."""
        pandas = import_module("pandas")
        return pandas.DataFrame({name: _to_pandas_column(column) for name, column in self.columns().items()})

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write the table to `path`, whose suffix selects the format: .parquet, .csv or .json."""
        call_renderer("table_file", path, self)


class ListResult[Row](Result[Row]):
    """A result whose rows are materialised in the list `_rows`."""

    _rows: list[Row]

    def __len__(self) -> int:
        return len(self._rows)

    def _get_rows(self, start: int, stop: int) -> list[Row]:
        return self._rows[start:stop]


def to_arrow_table(columns: dict[str, Column]) -> Any:
    """Return `columns` as an object that implements Arrow's stream interface."""
    from arro3 import core

    return core.Table.from_pydict({name: _to_arrow_array(column) for name, column in columns.items()})


def _to_pandas_column(column: Column) -> Any:
    if isinstance(column, IsoDateColumn):
        return column.parse_values()
    if isinstance(column, list) and any(type(value) is int and abs(value) > 2**53 for value in column):
        return np.array(column, object)  # pandas would round integers with missing values to float64.
    return column


def _to_arrow_array(column: Column) -> Any:
    from arro3.core import Array, DataType

    if isinstance(column, list):
        value_type = type(next((value for value in column if value is not None), ""))
        if value_type is list or isinstance(column, IsoDateColumn):
            return import_module("pyarrow").array(
                column.parse_values() if isinstance(column, IsoDateColumn) else column
            )
        if value_type is int and (magnitude := max(abs(value or 0) for value in column)) >= 2**63:
            return _to_large_integer_array(column, magnitude)
        return Array(column, {bool: DataType.bool(), int: DataType.int64()}.get(value_type, DataType.string()))
    if column.dtype.kind == "f" and (is_missing := np.isnan(column)).any():
        return Array(np.ma.masked_array(column, is_missing).tolist(), DataType.float64())
    return Array.from_numpy(np.ascontiguousarray(column, np.float64 if column.dtype.kind == "f" else None))


def _to_large_integer_array(column: list[int | None], magnitude: int) -> Any:
    """Return `column`, whose largest absolute value is `magnitude`, as decimals, or as strings beyond 76 digits."""
    pyarrow = import_module("pyarrow")
    if magnitude >= 10**76:
        return pyarrow.array([None if value is None else str(value) for value in column])
    data_type = pyarrow.decimal128(38) if magnitude < 10**38 else pyarrow.decimal256(76)
    return pyarrow.array([None if value is None else Decimal(value) for value in column], data_type)
