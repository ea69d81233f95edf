"""Collection of the hits that the tasks of a query return, within the limit on a result's size."""

from collections.abc import Iterable

import numpy as np

from shapedex_server.forest.hits import check_hit_count, concatenate_hits, sort_hits
from shapedex_server.forest.join import make_upper_bound


def collect_hits(batches: Iterable[np.ndarray]) -> np.ndarray:
    """Concatenate `batches` of hits, raising `LimitExceeded` as soon as there are too many."""
    collected, hit_count = [], 0
    for hits in batches:
        collected.append(hits)
        hit_count += len(hits)
        check_hit_count(hit_count)
    return concatenate_hits(collected)


class TopKCollector:
    """The `k` nearest hits added so far, and the upper bound that a further hit must be under."""

    def __init__(self, k: int, radius: float) -> None:
        self.k, self.upper_bound = k, make_upper_bound(radius)
        self._batches: list[np.ndarray] = []
        self.hit_count = self._sorted_count = 0

    def add_hits(self, batches: Iterable[np.ndarray]) -> TopKCollector:
        """Consume `batches` lazily, so that their producer reads the decreasing upper bound. Return `self`."""
        for hits in batches:
            self._batches.append(hits)
            self.hit_count += len(hits)
            check_hit_count(min(self.hit_count, self.k))
            if self.hit_count >= max(self.k, self._sorted_count * 5 // 4 + 1):
                self.upper_bound = self.get_sorted_hits()[-1:].copy()
        return self

    def get_radius(self) -> float:
        return float(self.upper_bound[0]["distance"])

    def get_unsorted_hits(self) -> np.ndarray:
        """Return a superset of the `k` nearest hits, in no order."""
        return concatenate_hits(self._batches)

    def get_sorted_hits(self) -> np.ndarray:
        """Return the `k` nearest hits by distance, then by rows."""
        self._batches = [sort_hits(self._batches, self.k)]
        self.hit_count = self._sorted_count = len(self._batches[0])
        return self._batches[0]
