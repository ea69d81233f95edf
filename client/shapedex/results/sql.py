"""The result of a SQL query, as tuples of Python values and as Arrow."""

import io
import json
import re
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from decimal import Decimal
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any

from arro3.core import ChunkedArray, DataType, Field
from arro3.io import read_ipc_stream

from shapedex.results.base import REPR_ROW_COUNT

# Polars reads a registered Sequence row by row, which loses the column names and types.
if TYPE_CHECKING:
    _RowSequence = Sequence[tuple]
else:
    _RowSequence = object

# A month is 30 days, as in DuckDB.
_UNIT_SECONDS = {"years": 360 * 86_400, "mons": 30 * 86_400, "days": 86_400, "hours": 3600, "mins": 60, "secs": 1}


class SqlResult(_RowSequence):
    """A sequence of tuples with named `columns`. Arrow consumers read it directly."""

    def __init__(self, ipc_stream: bytes) -> None:
        self._ipc_stream = ipc_stream
        self._table = read_ipc_stream(io.BytesIO(ipc_stream)).read_all()
        self.columns: list[str] = self._table.column_names

    def __arrow_c_stream__(self, requested_schema: object | None = None) -> object:
        return self._table.__arrow_c_stream__(requested_schema)

    def to_pandas(self) -> Any:
        """Return the rows as a pandas data frame."""
        return import_module("pandas").DataFrame(self._rows, columns=self.columns)

    def __reduce__(self) -> tuple[Any, ...]:
        return SqlResult, (self._ipc_stream,)

    def __len__(self) -> int:
        return self._table.num_rows

    def __getitem__(self, index: int | slice) -> Any:
        return self._rows[index]

    def __iter__(self) -> Iterator[tuple]:
        return iter(self._rows)

    def __eq__(self, other: object) -> bool:
        return self._rows == list(other) if isinstance(other, SqlResult | list | tuple) else NotImplemented

    def __repr__(self) -> str:
        remainder = f" and {len(self) - REPR_ROW_COUNT:,} more" if len(self) > REPR_ROW_COUNT else ""
        return f"SqlResult({self.columns}, {self[:REPR_ROW_COUNT]}{remainder})"

    @cached_property
    def _rows(self) -> list[tuple]:
        return list(zip(*map(_convert_column, self._table.columns), strict=True))


def _convert_column(column: ChunkedArray) -> list:
    field = column.field
    sql_type = field.metadata_str.get("sql_type", "")
    if re.search("INTERVAL|HUGEINT", sql_type):
        column = column.cast(to_convertible_field(field))
    values: Any = column.to_pylist()
    if match := re.fullmatch(r"(JSON|UHUGEINT|BIGNUM)(\[\d*\])*", sql_type):  # These arrive as text.
        return _parse_texts(values, json.loads if match[1] == "JSON" else lambda text: int(Decimal(text)))
    if re.search(r"HUGEINT|INTERVAL|MAP\(", sql_type):
        return [_convert_value(value, field.type) for value in values]
    return values


def _parse_texts(value: Any, parse: Callable[[str], Any]) -> Any:
    if isinstance(value, list):
        return [_parse_texts(item, parse) for item in value]
    return None if value is None else parse(value)


def to_convertible_field(field: Any) -> Field:
    """Return `field` with types that arro3 can convert: it rejects intervals, and truncates a 39-digit HUGEINT."""
    data_type = field.type
    if DataType.is_list(data_type) or DataType.is_fixed_size_list(data_type):
        return field.with_type(DataType.list(to_convertible_field(data_type.value_field)))
    if DataType.is_struct(data_type):
        return field.with_type(DataType.struct(list(map(to_convertible_field, data_type.fields))))
    if data_type == DataType.decimal128(38, 0):
        return field.with_type(DataType.decimal256(76, 0))
    return field.with_type(DataType.string()) if DataType.is_interval(data_type) else field


def _convert_value(value: Any, data_type: Any) -> Any:
    """Convert integral decimals (sums of integers) to ints, intervals to timedeltas and maps to dicts."""
    if value is None:
        return None
    if DataType.is_decimal(data_type):
        return int(value) if value.as_tuple().exponent >= 0 else value
    if DataType.is_interval(data_type):
        terms = re.findall(r"(\S+) (\w+)", value)
        return sum((timedelta(seconds=float(count) * _UNIT_SECONDS[unit]) for count, unit in terms), timedelta())
    if DataType.is_list(data_type) or DataType.is_fixed_size_list(data_type):
        return [_convert_value(item, data_type.value_type) for item in value]
    if DataType.is_struct(data_type):
        return {field.name: _convert_value(value[field.name], field.type) for field in data_type.fields}
    if DataType.is_map(data_type) and not any(isinstance(key, list | dict) for key, _ in value):
        return dict(value)
    return value
