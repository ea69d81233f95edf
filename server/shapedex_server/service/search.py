"""The handlers that search for the nearest shapes."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from shapedex_proto.common.errors import InvalidInput, LimitExceeded
from shapedex_proto.v1 import service_pb2 as api
from shapedex_proto.v1 import types_pb2 as types
from shapedex_server.forest.hits import UNLIMITED
from shapedex_server.metrics.base import QueryBatch
from shapedex_server.queries.search import search_queries
from shapedex_server.runtime.execution import Executor
from shapedex_server.service.filters import select_shapes
from shapedex_server.service.metric_binding import bind_metric, check_shortlist, create_reranker, get_outline_option
from shapedex_server.service.options import parse_query_options
from shapedex_server.service.query_descriptors import compute_query_descriptors
from shapedex_server.service.query_inputs import parse_queries
from shapedex_server.service.responses import SearchResult, iter_search_answers, pack_search_answer
from shapedex_server.snapshots.engine import Engine

MAX_SEARCH_MATCHES = 2_000_000
"""In the single response of `Search`, which includes the shape of each."""


def search_shapes(engine: Engine, request: api.SearchRequest, executor: Executor) -> api.SearchResponse:
    result = _run_search(engine, request, [request.query], executor)
    if len(result.query_radii) != 1:
        raise InvalidInput(f"search takes one query, got {len(result.query_radii)}: use search_many")
    if len(result.hits) > MAX_SEARCH_MATCHES:
        raise LimitExceeded(f"search returns at most {MAX_SEARCH_MATCHES:,} matches: set k, or use search_many")
    response = api.SearchResponse(answer={"complete": True, **result.fields})
    pack_search_answer(response.answer, result)
    return response


def search_many(engine: Engine, request: api.SearchManyRequest, executor: Executor) -> Iterator[api.SearchManyResponse]:
    for answer in iter_search_answers(_run_search(engine, request, request.queries, executor)):
        yield api.SearchManyResponse(answer=answer)


def _run_search(
    engine: Engine,
    request: api.SearchRequest | api.SearchManyRequest,
    messages: Sequence[types.Queries],
    executor: Executor,
    in_id_order: bool = False,
) -> SearchResult:
    options = parse_query_options(request)
    check_shortlist(options, options.k)
    in_id_order |= options.context  # the ties inside the neighbour graph cannot be detected afterwards
    [shapes] = select_shapes(engine, [(request.collection, options.where)], executor, in_id_order=in_id_order)
    queries = parse_queries(engine.store, shapes.table, messages, executor)
    if (option := get_outline_option(options)) and not queries.features.pose.any(axis=1).all():
        raise InvalidInput(f"{option} needs an image or an outline as the query, and a query is a bare series")
    metric, reranker = bind_metric(shapes, options, executor), create_reranker(shapes.table, options, executor)
    descriptors = compute_query_descriptors(metric, shapes.table, queries)
    batch = QueryBatch(queries.features, queries.self_rows, descriptors)
    if shapes.table.is_in_id_order:
        hits = search_queries(metric, batch, options.k, options.radius, reranker)
    else:
        # Ties are broken by row, and a corrected shape's row is out of id order. Sorting the table takes linear time,
        # so it is done only for a tie. The extra hit detects one at the k-th distance.
        hits = search_queries(metric, batch, min(options.k + 1, UNLIMITED), options.radius, reranker)
        if ((np.diff(hits["a"]) == 0) & (np.diff(hits["distance"]) == 0)).any():
            return _run_search(engine, request, messages, executor, in_id_order=True)
        hits = hits[np.arange(len(hits)) - np.searchsorted(hits["a"], hits["a"]) < options.k]
    hits = metric.add_details(hits, batch.get_query)
    fields: dict[str, Any] = {"threshold": options.threshold, "approximate": options.context or not metric.is_exact}
    if any(queries.review_reasons):
        fields["query_review_reasons"] = {index: text for index, text in enumerate(queries.review_reasons) if text}
    return SearchResult(hits, queries.radii, shapes.table, fields)
