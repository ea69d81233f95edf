"""Pages for the results of shape queries."""

import os
from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

from shapedex.files import escape_path, to_absolute_path
from shapedex.formatting import format_count
from shapedex.report.cards import (
    CardInput,
    make_aligned_cards,
    make_card_input,
    make_location_overlay,
    make_unaligned_cards,
)
from shapedex.report.histogram import make_histogram
from shapedex.report.page import Card, Group, Limits, Page, allocate_cards, format_file_name
from shapedex.results.base import QueryContext
from shapedex.results.segments import PartialMatch, PartialPair
from shapedex.results.shapes import Discords, Match, Matches, Motif, Motifs, Pairs, Searches, Shapes
from shapedex.shape import Shape, read_shape_data, unpack_shape_data
from shapedex_proto.common.errors import InvalidInput, NotFound
from shapedex_proto.v1 import service_pb2 as api
from shapedex_proto.v1 import types_pb2 as types

_MIN_OVERVIEW_MOTIFS = 6
_CENTRE_LABELS = {types.GROUPING_LINKED: "first", None: "medoid"}  # By `grouping`, which a clustering lacks.


class _MatchGroup(NamedTuple):
    """A stored reference shape and the matches that are shown with it."""

    title: str
    subtitle: str
    reference: Shape
    reference_label: str
    matches: Sequence[Match | PartialMatch]
    omitted_count: int = 0


def build_search_page(result: Matches, limits: Limits) -> Page:
    collection, groups = result.origin.collection, _make_search_groups([result], limits)
    page = Page(f"Search in {collection.title}", format_count(len(result), "match"), groups=groups)
    page.add_truncation_note(len(groups[0].cards) - 1, len(result), "matches")
    if len(result) and limits.is_full_page:
        page.best_match_location = make_location_overlay(collection, result[0].shape)
    return _add_query_details(page, result, limits)


def build_searches_page(results: Searches, limits: Limits) -> Page:
    if not results:
        return Page("Searches", "0 queries")
    page = Page(
        f"Searches in {results[0].origin.collection.title}",
        f"{format_count(len(results), 'query', 'queries')}, {format_count(sum(map(len, results)), 'match')}",
        groups=_make_search_groups(list(results), limits),
    )
    page.add_truncation_note(len(page.groups), len(results), "queries")
    return _add_query_details(page, results[0], limits, mark_last_row=False)


def build_pairs_page(result: Pairs, limits: Limits) -> Page:
    collection, request, other, *_ = result.origin
    is_grouped_by_shape, shown_pairs = bool(other) and request.each > 1, result[: limits.max_cards // 2]
    groups: list[_MatchGroup] = []
    for _, items in groupby(enumerate(shown_pairs), lambda item: item[1].a if is_grouped_by_shape else item[0]):
        pairs = [pair for _, pair in items]
        title = f"{'Shape' if is_grouped_by_shape else 'Pair'} {len(groups) + 1}"
        matches = [(PartialMatch if isinstance(pair, PartialPair) else Match)._make(pair[1:]) for pair in pairs]
        groups.append(_MatchGroup(title, "", pairs[0].a, collection.title if other else "", matches))
    page = Page(
        f"Shared by {collection.title} and {other.title}" if other else f"Closest pairs in {collection.title}",
        format_count(len(result), "pair"),
        groups=_render_match_groups(groups),
    )
    page.add_truncation_note(len(shown_pairs), len(result), "pairs")
    return _add_query_details(page, result, limits)


def build_motifs_page(result: Motifs, limits: Limits) -> Page:
    shape_count = len(result) + len(result.distances)
    summary = f"{format_count(len(result), 'motif')}, with {format_count(shape_count, 'shape')}"
    page = Page(
        f"Motifs in {result.origin.collection.title}",
        f"The largest {summary}" if result.is_truncated else summary,
        groups=make_motif_groups(result[: limits.max_cards], limits, "Motif {}"),
        has_overview=limits.is_full_page and len(result) >= _MIN_OVERVIEW_MOTIFS,
    )
    page.add_truncation_note(len(page.groups), len(result), "motifs")
    return _add_query_details(page, result, limits)


def build_motif_page(motif: Motif, limits: Limits) -> Page:
    return Page(groups=make_motif_groups([motif], limits, "Motif"))


def build_discords_page(result: Discords, limits: Limits) -> Page:
    groups = [
        _MatchGroup(f"Discord {number}", "and its nearest neighbour", discord.shape, "discord", [discord.nearest])
        for number, discord in enumerate(result[: limits.max_cards // 2], 1)
    ]
    page = Page(
        f"Discords in {result.origin.collection.title}",
        f"{format_count(len(result), 'shape')} least similar to the rest",
        groups=_render_match_groups(groups),
    )
    page.add_truncation_note(len(groups), len(result), "discords")
    return _add_query_details(page, result, limits)


def build_shapes_page(result: Shapes, limits: Limits) -> Page:
    collection, request, *_ = result.origin
    cards = make_unaligned_cards(result[: limits.max_cards], collection.transport)
    page = Page(
        f"Shapes in {collection.title}",
        format_count(len(result), "shape"),
        settings=[("where", request.where)] if request.where else [],
        groups=[Group("", "", cards)] if cards else [],
    )
    page.add_truncation_note(len(cards), len(result), "shapes")
    return page


def build_shape_page(shape: Shape, _: Limits) -> Page:
    return Page(groups=[Group("", "", make_unaligned_cards([shape], shape.transport))])


def make_query_card(query: Any) -> Card:
    """Return the card for a `query` that is not a stored shape."""
    if isinstance(query, str | os.PathLike):
        path = escape_path(to_absolute_path(query))
        return Card(format_file_name(path), "query", is_reference=True, details=[("file", path)])
    is_image = isinstance(query, bytes | bytearray | memoryview) or hasattr(query, "getbands")
    return Card("An image" if is_image else "An array", "query", is_reference=True)


def _render_match_groups(groups: list[_MatchGroup]) -> list[Group]:
    ids = [group.reference.id for group in groups] + [match.shape.id for group in groups for match in group.matches]
    shape_data = read_shape_data(groups[0].reference.transport, ids, thumbnails=True) if groups else {}
    rendered_groups = []
    for group in groups:
        reference = make_card_input(group.reference, shape_data.get(group.reference.id), group.reference_label)
        cards = make_aligned_cards(reference, group.matches, shape_data)
        rendered_groups.append(Group(group.title, group.subtitle, cards, group.omitted_count))
    return rendered_groups


def make_motif_groups(motifs: list[Motif], limits: Limits, title_format: str) -> list[Group]:
    """Return a group for each of `motifs` that fits in `limits`, titled with its number in `title_format`."""
    member_counts, groups = allocate_cards(limits.max_cards, [len(motif.members) for motif in motifs]), []
    for number, ((centre, members), count) in enumerate(zip(motifs, member_counts, strict=False), 1):
        title, subtitle = title_format.format(number), format_count(len(members) + 1, "shape")
        label = _CENTRE_LABELS.get(getattr(members.origin.request, "grouping", None), "most typical")
        groups.append(_MatchGroup(title, subtitle, centre, label, members[:count], len(members) - count))
    return _render_match_groups(groups)


def _make_search_groups(results: list[Matches], limits: Limits) -> list[Group]:
    match_counts, groups = allocate_cards(limits.max_cards, list(map(len, results[: limits.max_cards]))), []
    for number, (result, count) in enumerate(zip(results, match_counts, strict=False), 1):
        title, subtitle = (f"Query {number}", format_count(len(result), "match")) if len(results) > 1 else ("", "")
        groups.append(Group(title, subtitle, make_search_cards(result.origin, result[:count]), len(result) - count))
    return groups


def make_search_cards(context: QueryContext, matches: Sequence[Match]) -> list[Card]:
    """Return the card of the query of `context`, followed by those of its `matches`."""
    shape_data = read_shape_data(context.collection.transport, (match.shape.id for match in matches), thumbnails=True)
    return make_aligned_cards(_trace_query(context), matches, shape_data)


def _trace_query(context: QueryContext) -> CardInput:
    """Return the card input for the query of `context`, as the store traces it."""
    collection, request, _, query = context
    try:
        # A request for one query has its mask, its region and the file's content.
        if message := getattr(request, "query", None) or next(iter(getattr(request, "queries", ())), None):
            trace_request = api.TraceRequest(collection=collection.name, query=message)
            data = unpack_shape_data(collection.transport.call("Trace", trace_request).forms)[0]
        else:
            data = collection.trace(query)
    except NotFound, InvalidInput:
        data = None
    if isinstance(query, Shape):
        return make_card_input(query, data, "query")
    card = make_query_card(query)
    card.placeholder = "The query can no longer be read"
    return CardInput(card, data)


def _add_query_details(
    page: Page, result: Matches | Pairs | Motifs | Discords, limits: Limits, mark_last_row: bool = True
) -> Page:
    page.histogram = make_histogram(result, mark_last_row) if limits.is_full_page else None
    return page.describe_query(result)
