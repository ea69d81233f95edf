"""Builds the cards for shapes, aligned to a reference shape, and the overlays of outlines on pages."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from shapedex.formatting import abbreviate_home, format_count
from shapedex.report import geometry
from shapedex.report.page import Card, ImageOverlay, TextLabel, format_file_name, format_metadata
from shapedex.report.thumbnails import compute_thumbnail_extent, render_figure
from shapedex.results.base import CollectionHandle
from shapedex.results.images import Image
from shapedex.results.segments import PartialMatch
from shapedex.results.shapes import Match
from shapedex.shape import Shape, ShapeData, get_parent_name, read_shape_data
from shapedex.transports import Transport
from shapedex_proto.common.errors import NotFound

DELETED_PLACEHOLDER = "Deleted since the query"

_MAX_CARD_VERTICES = 300
_OVERLAY_SIZE = 2000  # SVG units along the longer side of an overlay.
_MAX_OVERLAY_VERTICES, _OUTLINE_VERTEX_RANGE = 6000, (24, 400)
_MAX_NUMBERED_FIGURES = 80  # More numbers would obscure the figures.
_MIN_LABELLED_BOX_SIZE = _OVERLAY_SIZE // 20  # A dropped component of this size could have been a figure.


class CardInput(NamedTuple):
    """A card whose outline, series and image have not been rendered yet."""

    card: Card
    data: ShapeData | None
    match: Match | PartialMatch | None = None


def fetch_images(collection: CollectionHandle, ids: Iterable[int]) -> dict[int, Image]:
    """Return the images among `ids` that still exist, with their thumbnails."""
    try:
        return {image.id: image for image in collection.images(list(ids), thumbnails=True)}
    except NotFound:
        return {}


def make_card_input(shape: Shape, data: ShapeData | None, label: str = "") -> CardInput:
    details = [("id", str(shape.id)), ("file", shape.image) if shape.image else ("name", shape.name)]
    if shape.box:
        details.append(("box", ", ".join(f"{value:.4g}" if abs(value) < 10 else f"{value:.0f}" for value in shape.box)))
    if size := shape.size:
        details.append(("size", f"{size.length:.4g} × {size.breadth:.4g} mm, {size.area:.4g} mm²"))
    if shape.holes:
        details.append(("holes", str(shape.holes)))
    if shape.touches_border:
        details.append(("border", "touches the edge of its page"))
    file_name = format_file_name(shape.image or "", shape.page)
    card = Card(
        shape.name,
        label,
        source="" if shape.name.startswith(file_name) else file_name,
        directory=get_parent_name(abbreviate_home(shape.image or "")),
        sax_word=shape.sax_word,
        metadata=format_metadata(shape.metadata),
        details=details,
        warning=f"Low confidence ({shape.confidence:.2f}): {shape.review_reason}" if shape.review_reason else "",
        placeholder="" if data else DELETED_PLACEHOLDER,
    )
    return CardInput(card, data)


def make_aligned_cards(
    reference: CardInput, matches: Sequence[Match | PartialMatch], shape_data: dict[int, ShapeData]
) -> list[Card]:
    """Return the card of `reference`, then one for each of `matches`, rotated, mirrored and scaled to align with it."""
    reference.card.is_reference, inputs = True, [reference]
    for match in matches:
        card, data, _ = make_card_input(match.shape, shape_data.get(match.shape.id), f"distance {match.distance:.4f}")
        pose = f"shift {match.shift}" if match.angle is None else f"rotated {round(match.angle)}°".replace("-", "−")
        card.subtitle = f"mirrored, {pose}" if match.mirrored else pose
        if isinstance(match, PartialMatch):
            card.subtitle = f"overlap {match.overlap:.0%}, {card.subtitle}"
        if match.scale is not None:
            card.details.insert(0, ("scale", f"×{match.scale:.3g}"))
        inputs.append(CardInput(card, data, match))
    cards = _render_cards(inputs)
    for card in cards[1:]:
        card.reference_series = card.series and reference.card.series
        card.reference_outline = card.outline and reference.card.outline
    return cards


def make_unaligned_cards(shapes: Sequence[Shape], transport: Transport) -> list[Card]:
    shape_data = read_shape_data(transport, (shape.id for shape in shapes), thumbnails=True)
    return [_render_cards([make_card_input(shape, shape_data.get(shape.id))])[0] for shape in shapes]


def make_image_overlay(image: Image, figures: list[tuple[Shape, ShapeData]]) -> ImageOverlay:
    """Return `image` with the outlines of `figures` and the bounding boxes of its dropped components."""
    width, height = image.width or 1, image.height or 1
    scale = _OVERLAY_SIZE / max(width, height)
    vertex_count = np.clip(_MAX_OVERLAY_VERTICES // max(len(figures), 1), *_OUTLINE_VERTEX_RANGE)
    paths = {  # Path coordinates are relative, so each path first resets the origin.
        shape.id: "M0 0"
        + geometry.format_outline_path(
            geometry.decimate_outline(geometry.to_complex(data.outline) * scale, vertex_count)
        )
        for shape, data in figures
        if data.outline is not None
    }
    low_confidence_ids = {shape.id for shape, _ in figures if shape.review_reason}
    card = Card(
        format_file_name(image.image, image.page),
        format_count(len(image.shape_ids), "shape"),
        directory=get_parent_name(abbreviate_home(image.image)),
        metadata=format_metadata(image.metadata),
        details=[("file", image.image), ("size", f"{width} × {height} pixels")],
        jpeg=image.thumbnail,
        outline="".join(path for shape_id, path in paths.items() if shape_id not in low_confidence_ids),
        warning=f"Low confidence in {format_count(len(low_confidence_ids), 'outline')}" if low_confidence_ids else "",
    )
    boxes = {item.reason: np.ceil(item.boxes * scale).astype(int).tolist() for item in image.dropped if len(item.boxes)}
    largest_boxes = {reason: max(boxes[reason], key=lambda box: max(box[2:])) for reason in boxes}
    drop_counts = ", ".join(f"{item.reason} ({item.number:,})" for item in image.dropped)
    caption = f"Dropped: {drop_counts}." if drop_counts else ""
    if omitted_count := len(image.shape_ids) - len(paths):
        caption += f" {format_count(omitted_count, 'outline')} not drawn."
    extent_width, extent_height = compute_thumbnail_extent(image.thumbnail, width, height)
    is_numbered = 1 < len(image.shape_ids) <= _MAX_NUMBERED_FIGURES
    return ImageOverlay(
        card,
        is_plate=len(image.shape_ids) > 1,
        view_box=(round(width * scale), round(height * scale)),
        image_size=(round(extent_width * scale, 1), round(extent_height * scale, 1)),
        figure_numbers=[_make_figure_number(shape, scale) for shape, _ in figures if is_numbered],
        dropped_boxes={reason: "".join(f"M{x} {y}h{w}v{h}h{-w}z" for x, y, w, h in boxes[reason]) for reason in boxes},
        drop_reasons=[
            (x, y, reason) for reason, (x, y, *size) in largest_boxes.items() if max(size) >= _MIN_LABELLED_BOX_SIZE
        ],
        caption=caption,
        low_confidence_outline="".join(path for shape_id, path in paths.items() if shape_id in low_confidence_ids),
    )


def make_location_overlay(collection: CollectionHandle, shape: Shape) -> ImageOverlay | None:
    """Return the page of `shape` with its outline highlighted, or None unless the page has several figures."""
    data = read_shape_data(collection.transport, [shape.id], thumbnails=True).get(shape.id)
    image = fetch_images(collection, [data.image_id]).get(data.image_id) if data else None
    if not (data and image and len(image.shape_ids) > 1):
        return None
    overlay = make_image_overlay(image._replace(dropped=[], shape_ids=[shape.id]), [(shape, data)])
    overlay.card.label, overlay.card.details = "", [("file", image.image)]
    return overlay._replace(
        is_plate=True, caption="Figures are numbered in reading order, which may differ from the printed numbers."
    )


def _render_cards(inputs: Sequence[CardInput]) -> list[Card]:
    """Render the series, outline and image of each of `inputs`, all at one scale."""
    inputs_with_data = [(card, data, match) for card, data, match in inputs if data]
    values = np.concatenate([data.series for _, data, _ in inputs_with_data] or [np.zeros(1)])
    outlined: list[tuple[Card, ShapeData, Any, np.ndarray, geometry.SimilarityTransform]] = []
    for card, data, match in inputs_with_data:
        series = geometry.align_series(data.series, match)
        card.series = geometry.format_series_path(series, values.min(), values.max())
        if data.outline is not None:
            points = geometry.to_complex(data.outline)
            alignment = geometry.compute_alignment(points, match)
            if isinstance(match, PartialMatch) and inputs[0].data and inputs[0].data.outline is not None:
                alignment = geometry.compute_partial_alignment(match, outlined[0][-1])
            outlined.append((card, data, match, geometry.decimate_outline(points, _MAX_CARD_VERTICES), alignment))
    if outlined:
        scale, offset = geometry.fit_to_tile([alignment(points) for *_, points, alignment in outlined])
        for card, data, match, points, alignment in outlined:
            to_tile = alignment.compose(scale, offset)
            card.outline = geometry.format_outline_path(to_tile(points))
            if isinstance(match, PartialMatch) and data.outline is not None:
                segment = geometry.to_complex(match.segment.extract_points(data.outline))
                card.segment = geometry.format_path(
                    to_tile(np.r_[segment[:-1][:: -(-len(segment) // _MAX_CARD_VERTICES)], segment[-1]])
                )
            card.jpeg = data.thumbnail and render_figure(data.thumbnail, data.thumbnail_box, to_tile, to_tile(points))
    return [item.card for item in inputs]


def _make_figure_number(shape: Shape, scale: float) -> TextLabel:
    x, y, width, height = shape.box or (0, 0, 0, 0)
    return round((x + width / 2) * scale), round((y + height / 2) * scale), shape.name.rpartition("#")[2]
