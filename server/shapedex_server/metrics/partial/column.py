"""The resampled outlines of a collection, and the index of their arcs that selects candidates for a query."""

from collections.abc import Iterable, Sequence
from copy import copy
from typing import NamedTuple

import numpy as np

from shapedex_server.contours.series import resample_outline
from shapedex_server.distances.exact import Invariances
from shapedex_server.metrics.partial.arcs import (
    KEY_SIZE,
    SAMPLE_COUNT,
    STORED_ARC_COUNT,
    STORED_GRID,
    compute_arcs,
    compute_tangents,
    mirror_keys,
)
from shapedex_server.metrics.partial.inverted_file import InvertedLists, Quantizer, group_keys, search_lists
from shapedex_server.metrics.partial.matching import match_outlines
from shapedex_server.metrics.partial.seeds import PreparedQuery, get_min_seed_cosine, predict_evidence
from shapedex_server.runtime.append_only import AppendOnlyTable

# Tuned for recall among 100,000 warped arrowheads and generated outlines.
_SCREENING_EXPONENT = 0.4  # `count * (row_count / count) ** exponent` rows are screened
_SCREENED_SEED_COUNT = 3
_VOTE_EXPONENT = 5  # one close arc outweighs many distant ones
# The neighbours and probes of each query arc, in a first pass over all arcs and a second over the best-scoring quarter.
# They grow in proportion if more than `_BASE_SCREENED_COUNT` rows are screened.
_PASS_SIZES, _SECOND_PASS_FRACTION = ((4, 2), (32, 12)), 1 / 4
_BASE_SCREENED_COUNT = 4000
_MAX_NEIGHBOUR_COUNT, _MAX_PROBE_COUNT = 256, 256


class OutlineBatch(NamedTuple):
    """Resampled outlines, and their relation to the original ones.

    Attributes:
        points: `(count, 256)` complex64, centred, with a root-mean-square radius of 1.
        centroids: complex128. The samples in the original coordinates are `centroids + radii * points`.
        radii: float64.
        origins: float64, as `ResampledContour.origin`.
        is_reversed: bool, as `ResampledContour.is_reversed`.
    """

    points: np.ndarray
    centroids: np.ndarray
    radii: np.ndarray
    origins: np.ndarray
    is_reversed: np.ndarray

    def take_rows(self, rows: np.ndarray | slice) -> OutlineBatch:
        return OutlineBatch(*(column[rows] for column in self))


class PartialColumn:
    """The outlines of a collection's first `row_count` rows, and an inverted file of their arcs' keys.

    The inverted file is a list of segments, each less than half the size of the one before. New rows merge with the
    small segments, so a row is indexed O(log n) times. The quantiser is retrained whenever all segments merge.
    """

    _quantizer: Quantizer

    def __init__(self) -> None:
        self._outlines = AppendOnlyTable(self.compute_batch([]))
        self._axes = AppendOnlyTable([np.empty((0, STORED_ARC_COUNT), np.complex64)])
        self._segments: dict[int, InvertedLists] = {}  # by first row

    @property
    def row_count(self) -> int:
        return len(self._outlines.columns[0])

    @staticmethod
    def compute_batch(outlines: Sequence[np.ndarray]) -> OutlineBatch:
        """Return the resampled `outlines`, each an `(m, 2)` array of x, y."""
        contours = [resample_outline(outline, SAMPLE_COUNT) for outline in outlines]
        points = np.reshape([contour.points for contour in contours], (-1, SAMPLE_COUNT))
        radii = np.sqrt(np.mean(abs(points) ** 2, axis=1)) + np.finfo(float).tiny
        return OutlineBatch(
            (points / radii[:, None]).astype(np.complex64),
            np.array([contour.centroid for contour in contours], np.complex128),
            radii,
            np.array([contour.origin for contour in contours]),
            np.array([contour.is_reversed for contour in contours], np.bool_),
        )

    def extend_rows(self, batches: Iterable[OutlineBatch]) -> PartialColumn:
        """Return the column with the outlines of `batches` appended."""
        column, first_row = copy(self), self.row_count
        for batch in batches:
            column._outlines = column._outlines.extend(batch)
        if column.row_count == first_row:
            return self
        for start in reversed(self._segments):
            first_row = start if first_row - start <= 2 * (column.row_count - first_row) else first_row
        keys, _, axes = compute_arcs(column.get_batch().points[first_row:], STORED_GRID)
        column._axes = self._axes.extend([axes[self.row_count - first_row :]])
        keys = keys.reshape(-1, KEY_SIZE)
        quantizer = column._quantizer = self._quantizer if first_row else Quantizer(keys)
        lists = group_keys(
            keys, quantizer.find_lists(keys, 1, 1)[:, 0], quantizer.list_count, first_row * STORED_ARC_COUNT
        )
        column._segments = {start: segment for start, segment in self._segments.items() if start < first_row}
        column._segments[first_row] = lists
        return column

    def get_batch(self) -> OutlineBatch:
        """Return all rows."""
        return OutlineBatch(*self._outlines.columns)

    def get_row(self, row: int) -> OutlineBatch:
        return self.get_batch().take_rows(slice(row, row + 1))

    def find_candidates(
        self, query: PreparedQuery, rows: np.ndarray, count: int, invariances: Invariances, cancel_flag: np.ndarray
    ) -> np.ndarray:
        """Return the candidates that most probably share a long segment with a query.

        The stored arcs that are nearest to the query's vote for their row and side. The rows with the most votes are
        screened: registered from only their best few arcs, which takes a fifth of the time of a full registration.

        Args:
            query: The outline to match.
            rows: The rows that may be returned, which are more than `count`.
            count: The number of rows to return.
            invariances: The allowed reflection and rotation.
            cancel_flag: `(1,)` bool. Once it is set, the call returns an arbitrary selection.
        """
        screened_count = int(count * (len(rows) / count) ** _SCREENING_EXPONENT)
        voters, scores = self._score_arcs(query, rows, max(screened_count / _BASE_SCREENED_COUNT, 1), invariances)
        votes = np.bincount(voters // STORED_ARC_COUNT, scores**_VOTE_EXPONENT, 2 * self.row_count)
        votes = np.maximum(votes[::2], votes[1::2])
        rows = rows[np.argpartition(-votes[rows], screened_count - 1)[:screened_count]]

        indices, (voter_rows, seeds) = np.full(self.row_count, len(rows)), np.divmod(voters, 2 * STORED_ARC_COUNT)
        indices[rows], table = np.arange(len(rows)), np.zeros((len(rows) + 1, 2 * STORED_ARC_COUNT), np.float32)
        table[indices[voter_rows], seeds] = scores  # the last row receives the scores of the unscreened rows
        seed_mask = (table > np.sort(table)[:, [-_SCREENED_SEED_COUNT - 1]])[:-1].reshape(-1, 2, STORED_ARC_COUNT)
        registrations = match_outlines(query, self.get_batch().points, rows, invariances, cancel_flag, seed_mask)
        return rows[np.lexsort((rows, -registrations["evidence"]))[:count]]

    def _score_arcs(
        self, query: PreparedQuery, rows: np.ndarray, size_factor: float, invariances: Invariances
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the flat `(row, side, stored arc)` indices of the arcs near the query's, and their best evidence."""
        mask = np.zeros(self.row_count, np.bool_)
        mask[rows] = True
        # The filter and the limit on rotation exclude stored arcs, so more lists and neighbours are searched.
        min_cosine = get_min_seed_cosine(invariances)
        rotation_fraction = np.arccos(max(min_cosine, -1)) / np.pi
        keys, tangents = (
            np.vstack([values, mirror_keys(values)]) if invariances.mirror else values
            for values in (query.keys, compute_tangents(query.keys))
        )
        indices, parts, segments = np.arange(len(keys)), [], list(self._segments.values())
        for base_neighbour_count, base_probe_count in _PASS_SIZES:
            neighbour_count = min(round(base_neighbour_count * size_factor / rotation_fraction), _MAX_NEIGHBOUR_COUNT)
            probe_count = min(round(base_probe_count * size_factor * self.row_count / len(rows)), _MAX_PROBE_COUNT)
            probes = self._quantizer.find_lists(keys[indices], probe_count)
            ids, squared_distances = search_lists(
                segments, keys[indices], probes, neighbour_count, mask, STORED_ARC_COUNT, tangents[indices]
            )
            sides, query_arcs = np.divmod(indices[:, None], len(query.keys))
            seed_rows, stored_arcs = np.divmod(ids, STORED_ARC_COUNT)
            scores = predict_evidence(query, query_arcs, stored_arcs, squared_distances).astype(np.float32)
            is_seed = ids >= 0
            if rotation_fraction < 1:
                rotations = self._axes.columns[0].take(ids) * query.axes[sides, query_arcs].conj()
                is_seed &= rotations.real >= min_cosine * abs(rotations)
            voters = (2 * seed_rows + sides) * STORED_ARC_COUNT + stored_arcs
            parts.append((voters << 31 | scores.view(np.int32))[is_seed])
            indices = np.sort(indices[np.argsort(-scores.sum(axis=1))[: int(_SECOND_PASS_FRACTION * len(keys))]])
        # The bits of a non-negative float32 sort like the number, so the last entry of each index is its best.
        packed = np.sort(np.concatenate(parts))
        packed = packed[np.diff(packed >> 31, append=-1) != 0]
        return packed >> 31, (packed & 0x7FFFFFFF).astype(np.int32).view(np.float32)
