"""Pages that show entire images: the results of image queries, and the report of an add."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import batched

from shapedex.formatting import abbreviate_home, format_count
from shapedex.report.annotation_pages import describe_annotations
from shapedex.report.cards import (
    DELETED_PLACEHOLDER,
    fetch_images,
    make_image_overlay,
    make_location_overlay,
    make_unaligned_cards,
)
from shapedex.report.page import Card, Group, Limits, Page, allocate_cards, format_file_name, format_metadata
from shapedex.report.shape_pages import make_query_card
from shapedex.report.thumbnails import render_preview
from shapedex.results.add_report import AddReport
from shapedex.results.base import CollectionHandle
from shapedex.results.images import Duplicates, Image, ImageMatch, ImageMatches, NotDuplicatePairs
from shapedex.shape import Shape, get_parent_name, read_shape_data
from shapedex_proto.common.errors import NotFound

_MAX_BLANK_IMAGES = 12
_MAX_OUTLINES = 5000  # Over all overlays of a page.
_MAX_DROP_REASONS = 20


def build_similar_images_page(result: ImageMatches, limits: Limits) -> Page:
    collection, request, query = result.origin.collection, result.origin.request, result.origin.query
    matches = result[: limits.max_cards - 1]
    images = fetch_images(collection, [*(match.id for match in matches), request.image_id])
    if image := images.get(request.image_id):
        query_card = _make_image_card(ImageMatch(image.image, 1, image.page, image.id), images, "query")
        query_card.is_reference = True
    elif request.HasField("image_id"):
        query_card = Card(f"Image {request.image_id}", "query", is_reference=True, placeholder="Not in this collection")
    else:
        query_card = make_query_card(query)
        query_card.jpeg, query_card.placeholder = (
            render_preview(request.query.content),
            "No preview for this file format",
        )
    page = Page(
        f"Similar images in {collection.title}",
        "The query is too uniform to be compared" if result.blank else format_count(len(result), "image"),
        groups=[Group("", "", [query_card, *(_make_image_card(match, images) for match in matches)])],
    )
    page.add_truncation_note(len(matches), len(result), "images")
    if limits.is_full_page and matches and (best := matches[0]).figure and best.id in images:
        shapes = collection.shapes(f"image_id = {best.id} AND name LIKE '%#{best.figure}'")
        page.best_match_location = make_location_overlay(collection, shapes[0]) if shapes else None
    return page.describe_query(result)


def build_not_duplicates_page(result: NotDuplicatePairs, limits: Limits) -> Page:
    collection, pairs = result.origin.collection, result[: limits.max_cards // 2]
    page = Page(f"Not duplicates in {collection.title}", format_count(len(result), "pair"))
    images = fetch_images(collection, (image.id for pair in pairs for image in pair if image.id))
    for number, pair in enumerate(pairs, 1):
        matches = [ImageMatch(image.image or image.digest[:12], 0, image.page, image.id or 0) for image in pair]
        page.groups.append(
            Group(f"Pair {number}", "", [_make_image_card(match, images, "marked") for match in matches])
        )
    page.add_truncation_note(len(pairs), len(result), "pairs")
    return page


def build_duplicates_page(result: Duplicates, limits: Limits) -> Page:
    collection, _, other, *_ = result.origin
    version_count = sum(len(group.images) for group in result)
    page = Page(
        f"Copies of {collection.title} in {other.title}" if other else f"Duplicates in {collection.title}",
        f"{format_count(len(result), 'image')} in {format_count(version_count, 'version')}",
    )
    if len(result) and not other:
        page.notes.append("Each is scored against the centre of its group, which is its highest-quality copy.")
    member_counts = allocate_cards(limits.max_cards, [len(group.members) for group in result[: limits.max_cards]])
    shown_groups, blank_images = list(zip(result, member_counts, strict=False)), result.blank[:_MAX_BLANK_IMAGES]
    ids = [match.id for group, count in shown_groups for match in (group.centre, *group.members[:count])]
    ids += [match.id for match in blank_images]
    images = fetch_images(collection, ids) | (fetch_images(other, ids) if other else {})
    for number, ((centre, members), count) in enumerate(shown_groups, 1):
        cards = [
            _make_image_card(centre, images, "centre"),
            *(_make_image_card(item, images) for item in members[:count]),
        ]
        cards[0].is_reference = True
        subtitle = format_count(len(members) + 1, "version")
        page.groups.append(Group(f"Group {number}", subtitle, cards, len(members) - count))
    if cards := [_make_image_card(match, images, "blank") for match in blank_images]:
        subtitle = format_count(len(result.blank), "image")
        page.groups.append(Group("Too uniform to be compared", subtitle, cards, len(result.blank) - len(cards)))
    page.add_truncation_note(len(shown_groups), len(result), "groups")
    return page.describe_query(result)


def build_add_page(report: AddReport, limits: Limits) -> Page:
    collection = report.origin.collection
    counts = {
        "pages": len(report.image_ids),
        "unchanged files": report.skipped,
        "replaced files": report.replaced,
        "moved files": report.moved,
        "ignored files": len(report.ignored),
        "failed files": len(report.failed),
        "deleted figures excluded (revert_annotations restores them)": report.rejected,
        **{f"dropped as {reason}": count for reason, count in report.dropped.most_common(_MAX_DROP_REASONS)},
    }
    file_lists: dict[str, Sequence[tuple[str, str]]] = {
        "Failed files": report.failed,
        "Orphaned annotations": describe_annotations(report.orphaned_annotations),
        "Ignored files": report.ignored,
        "Notes": [(paths[0], f"{text} ({format_count(len(paths), 'file')})") for text, paths in report.notes.items()],
        "Traced again": sorted(report.replacements.items()),
        "Missing files": [(path, "") for path in report.missing],
    }
    page = Page(
        f"Added to {collection.title}",
        format_count(report.added, "new shape"),
        settings=[(name, f"{count:,}") for name, count in counts.items() if count],
        file_lists={heading: files[: limits.max_failures] for heading, files in file_lists.items() if files},
    )
    for heading, files in file_lists.items():
        page.add_truncation_note(limits.max_failures, len(files), f"files under “{heading}”")
    page.add_truncation_note(limits.max_overlays, len(report.image_ids), "pages")

    new_ids = set(report.new_image_ids)
    low_confidence_shapes = _fetch_low_confidence_shapes(collection, report.image_ids)
    shown_shapes = low_confidence_shapes[: limits.max_cards]
    if cards := make_unaligned_cards(shown_shapes, collection.transport):
        subtitle = f"{format_count(len(low_confidence_shapes), 'outline')}, least confident first"
        page.review_group = Group("Low confidence", subtitle, cards, len(low_confidence_shapes) - len(cards))
    review_data = read_shape_data(collection.transport, (shape.id for shape in shown_shapes), thumbnails=True)
    review_ids = [review_data[shape.id].image_id for shape in shown_shapes if shape.id in review_data]
    shown_ids = list(dict.fromkeys(review_ids + report.new_image_ids + report.image_ids))[: limits.max_overlays]
    images = sorted(fetch_images(collection, shown_ids).values(), key=lambda image: shown_ids.index(image.id))
    rasters = [image for image in images if image.thumbnail]
    shapes = _fetch_shapes(collection, [shape_id for image in rasters for shape_id in image.shape_ids][:_MAX_OUTLINES])
    shape_data = read_shape_data(collection.transport, shapes)
    for image in rasters:
        figures = [(shapes[shape_id], shape_data[shape_id]) for shape_id in image.shape_ids if shape_id in shape_data]
        page.overlays.append(make_image_overlay(image, figures))
        if image.id not in new_ids:
            page.overlays[-1].card.label += ", unchanged"

    # Shapes from outline files and arrays have no raster to be drawn on.
    ids = (
        [shape_id for image in images if not image.thumbnail for shape_id in image.shape_ids]
        if report.image_ids
        else report.ids
    )
    shapes = _fetch_shapes(collection, ids[: limits.max_cards])
    if cards := make_unaligned_cards(list(shapes.values()), collection.transport):
        page.groups = [Group("Outlines and series", format_count(len(ids), "shape"), cards, len(ids) - len(cards))]
    return page


def _fetch_low_confidence_shapes(collection: CollectionHandle, image_ids: Sequence[int]) -> list[Shape]:
    """Return the low-confidence shapes of the pages `image_ids`, least confident first."""
    shapes: list[Shape] = []
    with suppress(NotFound):
        for ids in batched(dict.fromkeys(image_ids), _MAX_OUTLINES, strict=False):
            # Detectors write a metadata key `confidence`, which would take precedence over the column.
            shapes += collection.shapes(f"review_reason IS NOT NULL AND image_id IN ({', '.join(map(str, ids))})")
    return sorted((shape for shape in shapes if shape.review_reason), key=lambda shape: shape.confidence)


def _fetch_shapes(collection: CollectionHandle, ids: Sequence[int]) -> dict[int, Shape]:
    with suppress(NotFound):
        return {shape.id: shape for shape in collection.shapes(f"id IN ({', '.join(map(str, ids))})")} if ids else {}
    return {}


def _make_image_card(match: ImageMatch, images: dict[int, Image], label: str = "") -> Card:
    card = Card(
        format_file_name(match.image, match.page),
        label or f"score {match.score:.3f}",
        source=f"figure #{match.figure}" if match.figure else "",
        directory=get_parent_name(abbreviate_home(match.image)),
        details=[("file", match.image)],
        placeholder=DELETED_PLACEHOLDER,
    )
    if image := images.get(match.id):
        card.jpeg, card.metadata = render_preview(image.thumbnail), format_metadata(image.metadata)
        card.subtitle, card.placeholder = f"{image.width} × {image.height} pixels", ""
    return card
