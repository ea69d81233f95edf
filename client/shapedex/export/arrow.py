"""Reading result tables through Arrow, and writing them as Parquet."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from arro3.core import DataType, Table
from arro3.io import write_parquet

from shapedex.results.sql import to_convertible_field


def write_table_parquet(path: Path, table: Any) -> None:
    """Write the Arrow-compatible `table` to the Parquet file `path`."""
    write_parquet(_cast_intervals(table), path, compression="zstd(3)")


def read_rows(table: Any) -> tuple[list[str], Iterator[tuple[Any, ...]]]:
    """Return the column names of the Arrow-compatible `table`, and an iterator of its rows."""
    table = Table.from_arrow(table)
    columns_by_batch = (
        [column.cast(to_convertible_field(column.field)).to_pylist() for column in batch.columns]
        for batch in table.to_batches()
    )
    return table.column_names, (row for columns in columns_by_batch for row in zip(*columns, strict=True))


def _cast_intervals(source: Any) -> Table:
    """Cast interval columns to strings, since arro3 cannot write intervals."""
    table = Table.from_arrow(source)
    for index, column in enumerate(table.columns):
        if DataType.is_interval(column.type):
            table = table.set_column(index, table.column_names[index], column.cast(DataType.string()))
    return table
