"""Appending leaves earlier versions of a table unchanged."""

import mmap

import numpy as np
import pytest

from shapedex_proto.common.errors import StoreError
from shapedex_server.runtime.append_only import AppendOnlyTable, allocate_column


def is_mapped(array):
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(getattr(array, "obj", array), mmap.mmap)


def test_a_memory_mapped_column_remains_mapped_and_leaves_no_file(tmp_path):
    rows = np.arange(400, dtype="f4").reshape(100, 4)
    empty = AppendOnlyTable([allocate_column(0, (4,), rows.dtype, tmp_path), np.empty(0, object)], 0, {0: tmp_path})
    extended = empty.extend([rows, np.arange(100).astype(object)])
    selected = extended.take(np.array([3, 50]))
    assert [is_mapped(column) for column in extended.columns + selected.columns] == [True, False] * 2
    assert np.array_equal(selected.columns[0], rows[[3, 50]]) and selected.columns[1].tolist() == [3, 50]
    assert not list(tmp_path.iterdir())


def test_a_column_that_cannot_be_mapped_is_allocated_in_memory_if_it_fits(tmp_path):
    directory, dtype = tmp_path / "missing" / "directory", np.dtype("f4")
    assert not is_mapped(allocate_column(10, (4,), dtype, directory))
    with pytest.raises(StoreError, match="cannot allocate"):
        allocate_column(2**44, (4,), dtype, directory)


def test_two_extensions_of_one_table_are_independent():
    base = AppendOnlyTable([np.arange(3)]).extend([np.array([3])])
    extensions = [base.extend([np.array([value])]) for value in (8, 9)]
    assert [table.columns[0].tolist() for table in extensions] == [[0, 1, 2, 3, 8], [0, 1, 2, 3, 9]]
