"""The nearest rows to each of some queries, optionally re-ranked by the collection's neighbour graph."""

import numpy as np

from shapedex_server.metrics.base import Metric, QueryBatch
from shapedex_server.metrics.collectors import collect_hits
from shapedex_server.queries.reranking import Reranker


def search_queries(
    metric: Metric, queries: QueryBatch, k: int, radius: float, reranker: Reranker | None = None
) -> np.ndarray:
    """Return up to `k` hits within `radius` for each of `queries`: by query, then best first."""
    executor, query_count = metric.executor, len(queries.self_rows)

    def search_range(indices: slice) -> np.ndarray:
        if reranker:
            hits = reranker.search_graph(metric, queries.get_query(indices.start), k, radius, query_count == 1)
            hits["a"] = indices.start
        else:
            hits = metric.find_nearest_batch(queries.take_range(indices), k, radius)
            hits["a"] += indices.start
        return hits

    min_size, max_size = (1, 1) if reranker else metric.task_sizes
    if not reranker and 0 < query_count <= min_size:
        hits = metric.find_nearest_batch(queries, k, radius)
        executor.cancellation.raise_if_cancelled()
        return hits
    ranges = executor.split_range(query_count, min_size, max_size)
    if len(ranges) == 1:  # on the calling thread, from which the reranker may use the pool
        return executor.map(search_range, ranges)[0]
    return collect_hits(executor.iter_results(search_range, ranges, "searching"))
