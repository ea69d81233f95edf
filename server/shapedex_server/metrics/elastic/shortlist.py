"""An index of elastic descriptors, which selects candidates by keys that are invariant to rotation and reflection."""

from collections.abc import Iterable, Sequence
from copy import copy
from typing import NamedTuple

import numpy as np
import scipy

from shapedex_server.contours.series import resample_outline
from shapedex_server.forest.hits import PairFilter, sort_hits
from shapedex_server.forest.incremental import IncrementalForest
from shapedex_server.forest.search import find_nearest
from shapedex_server.metrics.elastic.descriptors import (
    EVEN_CHANNEL_COUNT,
    POINT_COUNT,
    QUANTIZATION_SCALE,
    SAMPLE_COUNT,
    STORAGE_INDICES,
    ElasticDescriptors,
    compute_descriptors,
)
from shapedex_server.runtime.append_only import AppendOnlyTable

# Tuned for recall on warped silhouettes, fish, leaves, digits and smooth random outlines.
_BAND_STARTS = np.array([1, 2, 3, 4, 6])  # the first harmonic of each band
_HARMONIC_COUNT = 17
_CHANNEL_GROUP_STARTS = np.array([0, 1, 3, 4, 6, 8, 9, 11, 13])  # the first channel of each group of similar channels
_SKEW_WEIGHT, _SKEW_REGULARIZER = 0.5, 1e-3


class DescriptorBatch(NamedTuple):
    """The descriptors of several shapes, and their `(shapes, 63)` float32 `keys`: original, then with closed gaps."""

    descriptors: ElasticDescriptors
    keys: tuple[np.ndarray, ...]


def _compute_keys(values: np.ndarray) -> np.ndarray:
    """Return the norms of bands of harmonics, and each even channel's mean and skew, of `(count, 16, 64)` `values`."""
    spectra = scipy.fft.rfft(values, norm="forward")[..., :_HARMONIC_COUNT]
    band_power = np.add.reduceat(spectra.real**2 + spectra.imag**2, _BAND_STARTS, axis=2)
    norms = np.sqrt(np.add.reduceat(band_power, _CHANNEL_GROUP_STARTS, axis=1))
    even_channels = values[:, :EVEN_CHANNEL_COUNT]
    squares = even_channels * even_channels
    skews = np.vecdot(squares, even_channels) / (squares.sum(2) + POINT_COUNT * _SKEW_REGULARIZER)
    means = spectra[:, :EVEN_CHANNEL_COUNT, 0].real * 0.5**0.5  # every other harmonic has a conjugate
    return np.hstack([norms.reshape(-1, len(_CHANNEL_GROUP_STARTS) * len(_BAND_STARTS)), means, _SKEW_WEIGHT * skews])


class ElasticColumn:
    """The elastic descriptors of a collection's first `row_count` rows, and a forest over each kind of key."""

    def __init__(self) -> None:
        descriptors, keys = self.compute_batch([])
        self._table, self._forests = AppendOnlyTable([*descriptors, *keys]), list(map(IncrementalForest.build, keys))

    @property
    def row_count(self) -> int:
        return self._forests[0].row_count

    @staticmethod
    def compute_batch(outlines: Sequence[np.ndarray]) -> DescriptorBatch:
        """Return the descriptors and keys of `outlines`, each an `(m, 2)` array of x, y."""
        samples = [resample_outline(outline, SAMPLE_COUNT).points for outline in outlines]
        descriptors = compute_descriptors(np.reshape(samples, (-1, SAMPLE_COUNT)))
        keys = _compute_keys(descriptors.values.take(STORAGE_INDICES, 2) / np.float32(QUANTIZATION_SCALE))
        return DescriptorBatch(descriptors, tuple(keys[descriptors.rows.T]))

    def extend_rows(self, batches: Iterable[DescriptorBatch]) -> ElasticColumn:
        """Return the column with the shapes of `batches` appended."""
        column = copy(self)
        for descriptors, keys in batches:
            rows = descriptors.rows + len(column._table.columns[0])
            column._table = column._table.extend([*descriptors._replace(rows=rows), *keys])
        column._forests = list(map(IncrementalForest.extend, self._forests, column.get_batch().keys, strict=True))
        return column

    def get_batch(self) -> DescriptorBatch:
        """Return all rows."""
        return DescriptorBatch(ElasticDescriptors(*self._table.columns[:-2]), tuple(self._table.columns[-2:]))

    def get_row(self, row: int) -> DescriptorBatch:
        descriptors, keys = self.get_batch()
        return DescriptorBatch(descriptors.select_shape(row), tuple(each[row : row + 1] for each in keys))

    def find_candidates(
        self, query: DescriptorBatch, pair_filter: PairFilter, count: int, cancel_flag: np.ndarray
    ) -> np.ndarray:
        """Return the int32 rows whose original or closed-gap keys are nearest to the query's.

        Args:
            query: The batch of one shape.
            pair_filter: The rows that may be returned.
            count: The maximum number of rows.
            cancel_flag: `(1,)` bool. Once it is set, the call returns an incomplete result.
        """
        parts, radius = [], np.inf
        for incremental, key in zip(self._forests, query.keys, strict=True):
            parts.append(
                find_nearest(incremental.forest, key, count, radius, pair_filter=pair_filter, cancel_flag=cancel_flag)
            )
            radius = parts[-1]["distance"][-1] if len(parts[-1]) == count else radius
        rows = sort_hits(parts)["b"]
        return rows[np.sort(np.unique(rows, return_index=True)[1])[:count]]
