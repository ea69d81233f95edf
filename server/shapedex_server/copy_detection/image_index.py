"""The image descriptors of one collection in memory, and the forests over them."""

import copy
import threading
from collections.abc import Callable

import numpy as np

from shapedex_server.copy_detection.descriptors import DESCRIPTOR_BYTES, DESCRIPTOR_DTYPE
from shapedex_server.copy_detection.keypoints import KEY_LENGTH, KEYPOINT_COUNT, compute_keys
from shapedex_server.forest.build import Forest
from shapedex_server.forest.hits import PairFilter
from shapedex_server.forest.incremental import IncrementalForest
from shapedex_server.forest.search import find_nearest
from shapedex_server.runtime.append_only import AppendOnlyTable
from shapedex_server.signatures.cortical_model import SIGNATURE_LENGTH, normalize_signatures
from shapedex_server.signatures.tree_search import Ontology, build_ontology

# In this many dimensions bounding boxes prune little, so long scans are cheaper than many nodes.
_SIGNATURE_LEAF_SIZE, _KEYPOINT_LEAF_SIZE = 128, 256
_FLOAT32_TOLERANCE = 1e-5
_UNREACHABLE_KEY = 10.0  # Outside every search radius: the key of an all-zero signature or an unused keypoint.


def convert_score_to_radius(score: float) -> float:
    """Return an L1 radius that contains every signature that reaches `score`, despite the forest's float32 keys."""
    return 1 - max(score, -1) + _FLOAT32_TOLERANCE


class ImageIndex:
    """An immutable table of image descriptors. Its forests are built or extended on first use."""

    def __init__(self, signatures: np.ndarray, views: np.ndarray, blank: np.ndarray) -> None:
        """Index `(n, 50)` int32 `signatures`, `(n, DESCRIPTOR_BYTES)` uint8 `views` and `(n,)` bool `blank` flags."""
        self._forests_by_norm: dict[int, IncrementalForest] = {}
        self._lock = threading.Lock()  # Shared with the extended indexes, whose forests append to the same buffers.
        self._set_table(AppendOnlyTable(_convert_columns(signatures, views, blank)))

    def _set_table(self, table: AppendOnlyTable) -> None:
        self.signatures, self.views, self.blank = table.columns
        self.records = self.views.view(DESCRIPTOR_DTYPE)[:, 0]
        self._table, self._forests_by_norm = table, self._forests_by_norm.copy()
        self._ontology: tuple[float, Ontology] | None = None

    def __len__(self) -> int:
        return len(self.blank)

    def extend(self, signatures: np.ndarray, views: np.ndarray, blank: np.ndarray) -> ImageIndex:
        """Return a new index with rows appended. The parameters are those of the constructor."""
        index = copy.copy(self)
        index._set_table(self._table.extend(_convert_columns(signatures, views, blank)))
        return index

    def search_signatures(
        self, signatures: np.ndarray, k: int, radius: float, mask: np.ndarray | None, stop_distance: float = -1.0
    ) -> np.ndarray:
        """Return, as `HIT` records, the `k` rows of `mask` nearest to each of `(m, 50)` `signatures` within `radius`.

        A search ends early when it has `k` rows nearer than `stop_distance`.
        """
        forest = self._get_forest(len(self), self._compute_signature_keys, 1, _SIGNATURE_LEAF_SIZE)
        keys = normalize_signatures(signatures).astype(np.float32)
        pair_filter = PairFilter() if mask is None else PairFilter(right=mask)
        return find_nearest(forest, keys, k, radius, pair_filter=pair_filter, early_stop_distance=stop_distance)

    def search_keypoints(self, keys: np.ndarray, k: int, radius: float, mask: np.ndarray | None) -> np.ndarray:
        """Return, as `HIT` records, the `k` keypoints nearest to each of `keys`. Field `b` is their image's row."""
        forest = self._get_forest(len(self) * KEYPOINT_COUNT, self._compute_keypoint_keys, 2, _KEYPOINT_LEAF_SIZE)
        pair_filter = PairFilter() if mask is None else PairFilter(right=np.repeat(mask, KEYPOINT_COUNT))
        hits = find_nearest(forest, keys, k, radius, pair_filter=pair_filter)
        hits["b"] //= KEYPOINT_COUNT
        return hits

    def get_ontology(self, gamma: float) -> Ontology:
        """Return the paper's forest over the nonzero signatures. The forest of the latest `gamma` is cached."""
        with self._lock:
            if self._ontology is None or self._ontology[0] != gamma:
                rows = np.flatnonzero(self.signatures.any(axis=1))
                self._ontology = gamma, build_ontology(normalize_signatures(self.signatures), gamma, rows)
            return self._ontology[1]

    def _get_forest(self, key_count: int, get_keys: Callable[[int], np.ndarray], norm: int, leaf_size: int) -> Forest:
        with self._lock:
            if norm not in self._forests_by_norm:
                self._forests_by_norm[norm] = IncrementalForest.build(get_keys(0), norm, leaf_size)
            elif self._forests_by_norm[norm].row_count < key_count:
                self._forests_by_norm[norm] = self._forests_by_norm[norm].extend_lazily(key_count, get_keys)
            return self._forests_by_norm[norm].forest

    def _compute_signature_keys(self, start: int) -> np.ndarray:
        signatures = self.signatures[start:]
        return np.where(signatures.any(axis=1, keepdims=True), normalize_signatures(signatures), _UNREACHABLE_KEY)

    def _compute_keypoint_keys(self, start: int) -> np.ndarray:
        rows = slice(start // KEYPOINT_COUNT, None)
        keys = compute_keys(self.records["patterns"][rows])
        keys[(self.records["keypoints"][rows, :, 2] == 0) | self.blank[rows, None]] = _UNREACHABLE_KEY
        return keys.reshape(-1, KEY_LENGTH)


def _convert_columns(signatures: np.ndarray, views: np.ndarray, blank: np.ndarray) -> list[np.ndarray]:
    return [
        np.ascontiguousarray(signatures, np.int32).reshape(len(blank), SIGNATURE_LENGTH),
        np.require(views, np.uint8, ["C", "W", "A"]).reshape(len(blank), DESCRIPTOR_BYTES),
        np.ascontiguousarray(blank, np.bool_),
    ]
