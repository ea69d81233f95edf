"""The size of a distributed join's partitions, and the rows that are sent with each task."""

from typing import NamedTuple

import numpy as np

from shapedex_server.distances.features import Features
from shapedex_server.metrics.selection import RowSelection

MAX_HITS_PER_TASK = 1 << 21

_MAX_PARTITION_BYTES = 48 << 20  # larger partitions duplicate fewer border rows, but a worker stores several
_MIN_PARTITION_ROWS = 64
_PARTITIONS_PER_THREAD = 4


class RowPayload(NamedTuple):
    """A subset of a selection's rows, with the features and labels that a worker compares."""

    rows: np.ndarray
    """Int32, ascending, so that ties are broken as in the selection."""
    features: Features
    labels: np.ndarray


def pack_rows(selection: RowSelection, rows: np.ndarray) -> RowPayload:
    return RowPayload(rows, selection.features.take(rows), selection.get_labels(rows))


def restore_rows(hits: np.ndarray, left: RowPayload, right: RowPayload) -> np.ndarray:
    """Replace the indices in `hits` with the rows that `left` and `right` have in their selections, in place."""
    hits["a"], hits["b"] = left.rows[hits["a"]], right.rows[hits["b"]]
    return hits


def get_row_bytes(selection: RowSelection) -> int:
    return sum(column.shape[1] * column.itemsize for column in selection.features)


def choose_partition_size(selection: RowSelection, thread_count: int) -> int:
    balanced_size = selection.selected_count // (_PARTITIONS_PER_THREAD * thread_count)
    return max(_MIN_PARTITION_ROWS, min(balanced_size, _MAX_PARTITION_BYTES // get_row_bytes(selection)))
