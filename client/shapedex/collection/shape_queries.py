"""The methods of `Collection` that compare shapes."""

from collections.abc import Iterable
from typing import Any, Self, Unpack

import numpy as np

from shapedex.collection.base import CollectionBase
from shapedex.collection.query_inputs import Query, pack_queries, pack_query, to_query_list
from shapedex.options import (
    Grouping,
    Method,
    MetricOptions,
    NeighbourOptions,
    PairOptions,
    ShapeOptions,
    expand_options,
)
from shapedex.results.response import QueryResponse, append_search_answers
from shapedex.results.shapes import Discords, Matches, Motifs, Pairs, Searches
from shapedex.shape import Box, ShapeData, unpack_shape_data
from shapedex_proto.v1 import service_pb2 as api
from shapedex_proto.v1 import types_pb2 as types


class ShapeQueries(CollectionBase):
    """Filters apply before the top `k` are selected, and ties are broken by the lower id."""

    @expand_options
    def search(
        self,
        query: Query,
        k: int | None = None,
        threshold: float | None = None,
        mirror: bool = True,
        where: str | None = None,
        metric: str = "euclidean",
        context: bool = False,
        *,
        mask: Any = None,
        region: Box | None = None,
        **options: Unpack[MetricOptions],
    ) -> Matches:
        """Return the shapes nearest to a query, nearest first.

        Args:
            query: An image (a path, bytes or a Pillow image), whose main figure is traced; an `(m, 2)` outline of
                `x, y`; a 1-D series; or a stored shape or its id, which never matches itself.
            mask: A mask of the same size as a query image, which selects its figure.
            region: The `(x, y, width, height)` in pixels of the part of a query image to trace.
        """
        request = self._build_request(
            api.SearchRequest,
            k=k,
            threshold=threshold,
            mirror=mirror,
            where=where,
            metric=metric,
            context=context,
            **options,
        )
        request.query.MergeFrom(pack_query(query, self.transport, mask, region))
        response = QueryResponse(self.transport, [self.transport.call("Search", request).answer])
        return Matches(response, self._create_context(request, query=query))

    @expand_options
    def search_many(
        self,
        queries: Iterable[Query],
        k: int | None = None,
        threshold: float | None = None,
        mirror: bool = True,
        where: str | None = None,
        metric: str = "euclidean",
        context: bool = False,
        **options: Unpack[MetricOptions],
    ) -> Searches:
        """Return the result of `search` for each query, computed in parallel.

        Args:
            queries: An iterable of queries, an `(n, m)` array with one series in each row, or an integer array of ids.
        """
        query_list = to_query_list(queries, "search")
        template = self._build_request(
            api.SearchManyRequest,
            k=k,
            threshold=threshold,
            mirror=mirror,
            where=where,
            metric=metric,
            context=context,
            **options,
        )
        answers, query_offset = [types.Answer()], 0
        for messages, query_count in pack_queries(query_list, self.transport):
            request = api.SearchManyRequest(queries=messages)
            request.MergeFrom(template)
            append_search_answers(
                answers, self.transport.stream("SearchMany", request, self.database.progress), query_offset
            )
            query_offset += query_count
        return Searches(QueryResponse(self.transport, answers), self._create_context(template), query_list)

    @expand_options
    def pairs(
        self,
        k: int | None = None,
        threshold: float | None = None,
        *,
        method: Method = "exact",
        **options: Unpack[PairOptions],
    ) -> Pairs:
        """Return the closest pairs, nearest first. Under the Euclidean metric, `a` has the lower id."""
        request = self._build_request(api.PairsRequest, k=k, threshold=threshold, method=method, **options)
        return Pairs(*self._run_query("Pairs", request))

    @expand_options
    def motifs(
        self,
        k: int | None = None,
        threshold: float | None = None,
        method: Method = "exact",
        *,
        grouping: Grouping = "centre",
        **options: Unpack[PairOptions],
    ) -> Motifs:
        """Return groups of repeated shapes, largest first. Without `threshold`, one is estimated.

        The shape with the most unassigned neighbours becomes a centre and they become its members; this repeats on the
        remaining shapes. `grouping="linked"` returns connected components instead, each centred on its lowest id.
        """
        request = self._build_request(
            api.MotifsRequest, k=k, threshold=threshold, method=method, grouping=grouping, **options
        )
        return Motifs(*self._run_query("Motifs", request))

    @expand_options
    def join(
        self,
        other: Self | str,
        k: int | None = None,
        threshold: float | None = None,
        each: int | None = None,
        *,
        other_where: str | None = None,
        method: Method = "exact",
        context: bool = False,
        **options: Unpack[PairOptions],
    ) -> Pairs:
        """Return the closest pairs with `a` in this collection and `b` in `other`.

        `where` applies to both collections unless `other_where` is set. `context` requires `each`.

        Args:
            other: A collection of the same store, or its name.
        """
        collection = self._resolve_collection(other)
        request = self._build_request(
            api.JoinRequest,
            other=collection.name,
            k=k,
            threshold=threshold,
            each=each,
            other_where=other_where,
            method=method,
            context=context,
            **options,
        )
        return Pairs(*self._run_query("Join", request, collection))

    @expand_options
    def discords(
        self, k: int | None = None, threshold: float | None = None, **options: Unpack[NeighbourOptions]
    ) -> Discords:
        """Return the shapes farthest from their nearest neighbour. Here `threshold` is the minimum of that distance."""
        request = self._build_request(api.DiscordsRequest, k=k, threshold=threshold, **options)
        return Discords(*self._run_query("Discords", request))

    @expand_options
    def neighbour_distances(
        self, other: Self | str | None = None, sample: int | None = None, **options: Unpack[ShapeOptions]
    ) -> np.ndarray:
        """Return the nearest-neighbour distances of a sample of shapes, as an ascending float64 array.

        Args:
            other: The collection of the neighbours, or its name; this collection by default.
        """
        other_name = self._resolve_collection(other or self).name
        request = self._build_request(api.NeighbourDistancesRequest, other=other_name, k=sample, **options)
        return np.frombuffer(self.transport.call("NeighbourDistances", request).distances, "<f8")

    def trace(self, query: Query, *, mask: Any = None, region: Box | None = None) -> ShapeData:
        """Return the outline, series and thumbnail that `search` derives from a query.

        Args:
            query, mask, region: As in `search`.
        """
        request = api.TraceRequest(collection=self.name, query=pack_query(query, self.transport, mask, region))
        return unpack_shape_data(self.transport.call("Trace", request).forms)[0]
