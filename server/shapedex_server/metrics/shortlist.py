"""The base of the metrics that measure only a shortlist of candidates, which an index selects."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from shapedex_server.metrics.base import Metric, Parameter, Query

_CANDIDATES_PER_MATCH = 10


class ShortlistMetric(Metric):
    """Approximate: only `shortlist` candidates are measured. The default is proportional to the match count."""

    declared_parameters: ClassVar[tuple[Parameter, ...]] = (Parameter("shortlist", 1),)
    min_shortlist_size: ClassVar[int]

    @abstractmethod
    def find_candidates(self, query: Query, count: int) -> np.ndarray:
        """Return up to `count` int32 rows that pass the filters of `query` and are likely to be near it."""

    @property
    def is_exact(self) -> bool:
        return (self.parameters["shortlist"] or -1) >= self.selection.selected_count

    def find_nearest(self, query: Query, k: int, radius: float) -> np.ndarray:
        if size := self.parameters["shortlist"]:
            return self._search_shortlist(query, size, k, radius)
        # A threshold does not bound the number of matches, so the shortlist grows until they are a small part of it.
        size = self.get_shortlist_size(k if radius == np.inf else 0)
        while True:
            hits = self._search_shortlist(query, size, k, radius)
            if self.get_shortlist_size(len(hits)) <= size or size >= self.selection.selected_count:
                return hits
            size = max(2 * size, self.get_shortlist_size(len(hits)))

    def get_shortlist_size(self, match_count: int) -> int:
        """Return the default number of candidates for `match_count` matches."""
        return max(self.min_shortlist_size, _CANDIDATES_PER_MATCH * match_count)

    def _search_shortlist(self, query: Query, size: int, k: int, radius: float) -> np.ndarray:
        if size >= self.selection.selected_count:
            return super().find_nearest(query, k, radius)
        return self.measure_rows(query, self.find_candidates(query, size), k, radius)
