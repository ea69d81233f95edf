"""The handlers of the queries over whole collections: pairs, join, motifs and discords."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from shapedex_proto.common.errors import InvalidInput
from shapedex_proto.common.validation import get_checked_field
from shapedex_proto.v1 import service_pb2 as api
from shapedex_proto.v1 import types_pb2 as types
from shapedex_server.forest.hits import UNLIMITED
from shapedex_server.metrics.base import Metric
from shapedex_server.queries import discords, motifs
from shapedex_server.queries.projection import SaxInput, iter_projected_pairs
from shapedex_server.queries.search import search_queries
from shapedex_server.queries.threshold import choose_threshold
from shapedex_server.runtime.execution import Executor
from shapedex_server.sax.words import to_letters
from shapedex_server.service.filters import select_shapes
from shapedex_server.service.metric_binding import bind_metric, check_shortlist, create_reranker
from shapedex_server.service.options import QueryOptions, parse_query_options
from shapedex_server.service.responses import iter_pair_answers
from shapedex_server.snapshots.engine import Engine
from shapedex_server.snapshots.shapes import ShapeTable

DEFAULT_SAMPLE_SIZE = 1000


class _JoinSide(NamedTuple):
    table: ShapeTable
    metric: Metric

    def to_sax_input(self) -> SaxInput:
        return SaxInput(self.metric, to_letters(self.table.attributes.words, self.table.settings.word_length))


def find_pairs(engine: Engine, request: api.PairsRequest, executor: Executor) -> Iterator[api.PairsResponse]:
    options = parse_query_options(request)
    [side] = _bind_sides(engine, [(request.collection, options.where)], options, executor)
    return (api.PairsResponse(answer=answer) for answer in _join_closest(side, None, options))


def join_collections(engine: Engine, request: api.JoinRequest, executor: Executor) -> Iterator[api.JoinResponse]:
    options, each = parse_query_options(request), get_checked_field(request, "each", 1)
    if each and (options.projection or request.options.HasField("k")):
        raise InvalidInput("each sets the number of matches for every shape, so it excludes k and projection")
    other_where = request.other_where if request.HasField("other_where") else options.where
    filters = [(request.collection, options.where), (request.other, other_where)]
    left, right = _bind_sides(engine, filters, options, executor, supports_context=bool(each))
    answers = _join_nearest(left, right, replace(options, k=each)) if each else _join_closest(left, right, options)
    return (api.JoinResponse(answer=answer) for answer in answers)


def find_motifs(engine: Engine, request: api.MotifsRequest, executor: Executor) -> Iterator[api.MotifsResponse]:
    options, linked = parse_query_options(request), request.grouping == types.GROUPING_LINKED
    [side] = _bind_sides(engine, [(request.collection, options.where)], options, executor)
    if options.threshold is None:
        options = replace(options, threshold=choose_threshold(side.metric))
    return (api.MotifsResponse(answer=answer) for answer in _group_motifs(side, options, linked))


def find_discords(engine: Engine, request: api.DiscordsRequest, executor: Executor) -> Iterator[api.DiscordsResponse]:
    options = parse_query_options(request)
    [side] = _bind_sides(engine, [(request.collection, options.where)], options, executor)
    hits = discords.find_discords(side.metric, options.k, options.threshold or 0.0)
    return (api.DiscordsResponse(answer=answer) for answer in _iter_answers(hits, side, side, options))


def sample_neighbour_distances(
    engine: Engine, request: api.NeighbourDistancesRequest, executor: Executor
) -> api.NeighbourDistancesResponse:
    options = parse_query_options(request)
    filters = [(request.collection, options.where), (request.other or request.collection, options.where)]
    left, right = _bind_sides(engine, filters, options, executor.disable_progress())
    sample = left.metric.selection.sample_rows(get_checked_field(request.options, "k", 1, default=DEFAULT_SAMPLE_SIZE))
    hits = left.metric.join_nearest(right.metric, sample, 1, np.inf)
    return api.NeighbourDistancesResponse(distances=np.sort(hits["distance"]).tobytes())


def _bind_sides(
    engine: Engine,
    filters: list[tuple[str, str]],
    options: QueryOptions,
    executor: Executor,
    supports_context: bool = False,
) -> list[_JoinSide]:
    """Return a side for each `(collection name, where)` of `filters`, having checked that they can be joined."""
    if options.context and not supports_context:
        raise InvalidInput("context re-ranks the matches of one shape, so it requires a search, or a join with each")
    selected = select_shapes(engine, filters, executor, options.across)
    left, right = selected[0].table, selected[-1].table
    for name in ("length", "normalize", *(("word_length", "alphabet") if options.projection else ())):
        if (left_value := getattr(left.settings, name)) != (right_value := getattr(right.settings, name)):
            raise InvalidInput(
                f"a join needs the same {name}: {left.settings.name!r} has {left_value!r}, "
                f"{right.settings.name!r} {right_value!r}"
            )
    if (
        len(selected) == 2 and left is right and not options.across
    ):  # a unique label prevents a row from matching itself
        labels = np.arange(left.selection.row_count, dtype=np.int32)
        selected = [shapes._replace(selection=replace(shapes.selection, labels=labels)) for shapes in selected]
    return [_JoinSide(shapes.table, bind_metric(shapes, options, executor)) for shapes in selected]


def _join_closest(left: _JoinSide, right: _JoinSide | None, options: QueryOptions) -> Iterator[types.Answer]:
    check_shortlist(options, options.k)
    if not options.projection:
        hits = left.metric.join_closest(right.metric if right else None, options.k, options.radius)
        yield from _iter_answers(hits, left, right or left, options)
        return
    inputs = left.to_sax_input(), right.to_sax_input() if right else None
    for hits, verified_count in iter_projected_pairs(*inputs, options.k, options.radius, options.projection):
        yield from _iter_answers(hits, left, right or left, options, checked=verified_count)


def _join_nearest(left: _JoinSide, right: _JoinSide, options: QueryOptions) -> Iterator[types.Answer]:
    check_shortlist(options, options.k)
    rows = left.metric.selection.rows
    if reranker := create_reranker(right.table, options, right.metric.executor):
        rows = np.sort(rows)
        queries = left.metric.get_queries(rows, right.metric)
        hits = search_queries(right.metric, queries, options.k, options.radius, reranker)
        hits["a"] = rows[hits["a"]]
    else:
        hits = left.metric.join_nearest(right.metric, rows, options.k, options.radius)
    return _iter_answers(hits, left, right, options)


def _group_motifs(side: _JoinSide, options: QueryOptions, linked: bool) -> Iterator[types.Answer]:
    metric, k, radius = side.metric, options.k, options.radius
    if not options.projection:
        hits = motifs.measure_motifs(metric, motifs.assign_motifs(metric, k, radius, linked), k)
        yield from _iter_answers(hits, side, side, options)
        return
    for pairs, verified_count in iter_projected_pairs(side.to_sax_input(), None, UNLIMITED, radius, options.projection):
        hits = motifs.measure_motifs(metric.disable_progress(), motifs.assign_from_pairs(metric, pairs, k, linked), k)
        yield from _iter_answers(hits, side, side, options, checked=verified_count)


def _iter_answers(
    hits: np.ndarray, left: _JoinSide, right: _JoinSide, options: QueryOptions, **fields: Any
) -> Iterator[types.Answer]:
    if options.projection:  # each of its results replaces the previous one
        yield types.Answer(restart=True)
    hits = right.metric.add_details(
        hits, lambda row: left.metric.get_queries(np.array([row], np.int32), right.metric).get_query(0)
    )
    approximate = bool(options.projection) or options.context or not right.metric.is_exact
    yield from iter_pair_answers(
        hits, left.table, right.table, threshold=options.threshold, approximate=approximate, **fields
    )
