"""Converts shapes and images to JSON. The figures are those of the reports."""

import base64
import json
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import Any

import numpy as np

from shapedex.collection import Collection
from shapedex.report import geometry
from shapedex.report.cards import CardInput, make_aligned_cards, make_card_input
from shapedex.report.page import Card, format_file_name
from shapedex.report.thumbnails import compute_thumbnail_extent
from shapedex.results.images import Image
from shapedex.shape import Shape, ShapeData, read_shape_data
from shapedex.ui.parameters import Parameters
from shapedex.ui.session import Json

MAX_OVERLAY_VERTICES = 150

_MAX_OVERLAY_OUTLINES = 1500  # In one response.


def encode_jpeg(jpeg: bytes | None) -> str | None:
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}" if jpeg else None


def encode_raster(jpeg: bytes, box: Sequence[float]) -> Json:
    """Encode a thumbnail of `box`, an `(x, y, width, height)`, with the exact rectangle that it covers."""
    extent = compute_thumbnail_extent(jpeg, *box[2:]) if jpeg else box[2:]
    return {"url": encode_jpeg(jpeg), "box": [*box[:2], *extent]}


def encode_outline(outline: np.ndarray, max_vertex_count: int) -> list[list[float]]:
    points = geometry.decimate_outline(geometry.to_complex(outline), max_vertex_count)
    return np.column_stack([points.real, points.imag]).tolist()


def format_label(value: Any) -> str:
    """Return a metadata value as text, since JavaScript would round a large integer."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def encode_labels(metadata: dict[str, Any]) -> list[tuple[str, str]]:
    return [(key, format_label(value)) for key, value in metadata.items()]


def encode_shape(shape: Shape) -> Json:
    return {
        "id": shape.id,
        "name": shape.name,
        "confidence": shape.confidence,
        "review_reason": shape.review_reason,
        "labels": encode_labels(shape.metadata),
    }


def encode_image(image: Image) -> Json:
    return {
        "id": image.id,
        "name": format_file_name(image.image, image.page),
        "path": image.image,
        "width": image.width,
        "height": image.height,
        "shape_count": len(image.shape_ids),
        **encode_raster(image.thumbnail, (0, 0, image.width or 1, image.height or 1)),
    }


def encode_pages(collection: Collection, images: Sequence[Image]) -> list[Json]:
    """Encode `images`, which have thumbnails, each with the outlines of its shapes."""
    shape_ids = [image.shape_ids[: _MAX_OVERLAY_OUTLINES // len(images)] for image in images]
    outlines = {
        shape_id: {"id": shape_id, "outline": encode_outline(data.outline, MAX_OVERLAY_VERTICES)}
        for shape_id, data in read_shape_data(collection.transport, chain.from_iterable(shape_ids)).items()
        if data.outline is not None
    }
    return [
        encode_image(image) | {"outlines": [outlines[shape_id] for shape_id in ids if shape_id in outlines]}
        for image, ids in zip(images, shape_ids, strict=True)
    ]


def encode_cards(collection: Collection, shapes: Sequence[Shape], parameters: Parameters) -> list[Json]:
    """Return a card for each of `shapes`, without alignment, and without its image if `silhouettes` is set."""
    return [card for [card] in encode_groups(collection, [(shape, []) for shape in shapes], parameters)]


def encode_groups(
    collection: Collection, groups: Sequence[tuple[Any, Sequence[Any]]], parameters: Parameters
) -> list[Any]:
    """Return the cards of each `(reference, matches)` of `groups`, as `encode_aligned_cards` does."""
    shapes = [shape for reference, matches in groups for shape in (reference, *(match.shape for match in matches))]
    ids = [shape.id for shape in shapes if isinstance(shape, Shape)]
    shape_data = read_shape_data(collection.transport, ids, thumbnails=not parameters.get("silhouettes"))
    with ThreadPoolExecutor(os.process_cpu_count()) as executor:  # Pillow releases the GIL.
        return list(executor.map(lambda group: encode_aligned_cards(group[0], group[1], shape_data), groups))


def encode_aligned_cards(
    reference: Shape | ShapeData, matches: Sequence[Any], shape_data: dict[int, ShapeData]
) -> list[Json]:
    """Return the card of `reference`, a stored shape or a traced query, then those of `matches`, aligned with it."""
    if isinstance(reference, Shape):
        card_input, fields = make_card_input(reference, shape_data.get(reference.id)), encode_shape(reference)
    else:
        card_input, fields = CardInput(Card("Query"), reference), {"name": "Query image", "labels": []}
    match_fields = [encode_shape(match.shape) | {"distance": match.distance} for match in matches]
    cards = make_aligned_cards(card_input, matches, shape_data)
    return [_encode_card(card) | each for card, each in zip(cards, [fields, *match_fields], strict=True)]


def _encode_card(card: Card) -> Json:
    return {
        "url": encode_jpeg(card.jpeg),
        "outline": card.outline,
        "series": None if card.outline else card.series,
        "reference_outline": card.reference_outline,
        "segment": card.segment,
        "pose": card.subtitle,
    }
