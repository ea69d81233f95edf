"""COCO and LabelMe annotations. Their y points down, as in the images that they describe."""

import base64
import math
from collections import Counter
from collections.abc import Callable
from pathlib import PureWindowsPath
from typing import Any

import numpy as np

from shapedex_proto.common.errors import InvalidInput
from shapedex_proto.common.tables import normalize_text
from shapedex_proto.common.type_inference import fold_text
from shapedex_server.readers.content import Record, Records, format_part_name, translate_decoder_errors
from shapedex_server.readers.images import open_image
from shapedex_server.readers.limits import MAX_PIXELS, MAX_RECORDS, check_limit
from shapedex_server.readers.text import parse_points, sanitize_json

MAX_TRACED_PIXELS = 4_000_000  # A larger mask is subsampled, because a few run lengths can encode any size.
CIRCLE_VERTEX_COUNT = 256
LABELME_POLYGON_TYPES = ("polygon", "oriented_rectangle", "rotation")

type _Box = tuple[int, int, int, int]  # Left, top, right and bottom, with exclusive ends.
type _MaskSampler = Callable[[np.ndarray, np.ndarray], np.ndarray]  # From x and y vectors to a boolean [x, y] grid.


def read_coco(document: dict[str, Any]) -> Records:
    """Read a shape from each polygon of `document`, and from the largest component of each mask of one object."""
    check_limit(len(document["annotations"]), MAX_RECORDS, "annotations")
    file_names = {image["id"]: image.get("file_name") for image in document.get("images") or []}
    categories = {category["id"]: category for category in document.get("categories") or []}
    result = Records()
    counts_by_stem: Counter[str] = Counter()
    for annotation in document["annotations"]:
        file_name = file_names.get(annotation.get("image_id"))
        category = categories.get(annotation.get("category_id"), {})
        stem = sanitize_json(PureWindowsPath(file_name).stem if file_name else str(annotation.get("image_id", "image")))
        counts_by_stem[stem] += 1
        metadata = _create_metadata(
            source_image=file_name,
            category=category.get("name", annotation.get("category_id")),
            supercategory=category.get("supercategory"),
            annotation_id=annotation.get("id"),
            score=annotation.get("score"),
        )
        _add_annotation(result, annotation, f"{stem}#{counts_by_stem[stem]}", metadata)
    return result


def _add_annotation(result: Records, annotation: dict[str, Any], name: str, metadata: dict[str, Any]) -> None:
    segmentation = annotation.get("segmentation")
    # CVAT and Datumaro, which write `attributes`, set `iscrowd` on every mask to mean only that it is not a polygon.
    if annotation.get("iscrowd") in (1, "1") and "attributes" not in annotation:
        result.dropped.append(f"{name}: a crowd, not one object")
    elif not segmentation:
        result.dropped.append(f"{name}: no segmentation")
    elif isinstance(segmentation, dict):
        _add_mask(result, name, metadata, *_decode_run_lengths(segmentation["counts"], *segmentation["size"]))
    else:
        polygons = segmentation if isinstance(segmentation[0], list) else [segmentation]
        for index, polygon in enumerate(polygons):
            part_name = format_part_name(name, index, len(polygons))
            result.add(Record(part_name, parse_points(polygon, name), metadata=dict(metadata)))


def _decode_run_lengths(counts: str | list[int], height: int, width: int) -> tuple[_Box, _MaskSampler]:
    """Return the bounding box and a sampler of a mask, given its column-major runs of background and foreground."""
    check_limit(int(height) * int(width), MAX_PIXELS, "pixels in a mask")
    runs = _decompress_run_lengths(counts) if isinstance(counts, str) else counts
    if min(height, width) < 1 or min(runs, default=0) < 0 or sum(runs) != height * width:
        raise InvalidInput(f"the run lengths of a mask do not sum to its size, {width} by {height}")
    ends = np.cumsum(runs, dtype=np.int64)
    spans = np.column_stack([ends[:-1:2], ends[1::2] - 1])  # The first and last pixel of each foreground run.
    columns, rows = np.divmod(spans[spans[:, 0] <= spans[:, 1]], int(height))
    box = (0, 0, 1, 1)
    if len(columns):
        top, bottom = (0, height) if np.diff(columns).any() else (rows.min(), rows.max() + 1)
        box = (columns.min(), top, columns.max() + 1, bottom)
    return box, lambda xs, ys: np.searchsorted(ends, np.add.outer(xs * height, ys), "right") % 2 == 1


def _decompress_run_lengths(text: str) -> list[int]:
    """Each character has five value bits and a continuation bit. Runs after the third are differences."""
    runs: list[int] = []
    value = shift = 0
    for character in text:
        code = ord(character) - 48
        if not 0 <= code < 64 or shift > 35:
            raise InvalidInput("the run lengths of a mask are not in COCO's encoding")
        value |= (code & 31) << shift
        shift += 5
        if not code & 32:
            if code & 16:
                value -= 1 << shift
            runs.append(value + runs[-2] if len(runs) > 2 else value)
            value = shift = 0
    return runs


def _add_mask(result: Records, name: str, metadata: dict[str, Any], box: _Box, sample_mask: _MaskSampler) -> None:
    """Add the outline of the largest component of a mask, whose foreground is within `box`, to `result`."""
    from skimage import measure  # Slow to import.

    left, top, right, bottom = box
    step = math.ceil(math.sqrt((right - left) * (bottom - top) / MAX_TRACED_PIXELS))
    mask = sample_mask(np.arange(left, right, step), np.arange(top, bottom, step))
    labels, component_count = measure.label(np.pad(mask, 1), connectivity=2, return_num=True)
    if not component_count:
        result.dropped.append(f"{name}: an empty mask")
        return
    largest_label = np.bincount(labels.ravel())[1:].argmax() + 1
    contours = measure.find_contours(labels == largest_label, 0.5, fully_connected="high")
    outer_contour = min(contours, key=lambda contour: contour[:, 0].min())
    # Integer coordinates are pixel corners in the polygons of these formats, and centres here. The padding adds 1.
    outline = (outer_contour[:-1] - 0.5) * step + np.array([left, top])
    result.add(Record(name, outline, holes=len(contours) - 1, metadata=metadata))
    if component_count > 1:
        result.dropped.append(f"{name}: smaller components of its mask ({component_count - 1})")


def read_labelme(document: dict[str, Any], stem: str) -> Records:
    """Read each polygon, rectangle, circle and mask of `document`, named after `stem`. Lines and points are dropped."""
    result = Records()
    for index, shape in enumerate(document["shapes"]):
        name = format_part_name(stem, index, len(document["shapes"]))
        shape_type = fold_text((shape.get("shape_type") or "polygon").strip())
        metadata = sanitize_json(shape.get("flags") or {}) | _create_metadata(
            source_image=document.get("imagePath"),
            label=shape.get("label"),
            group_id=shape.get("group_id"),
            description=shape.get("description"),
        )
        points = parse_points(shape["points"], name)
        if shape_type == "mask":
            _add_mask(result, name, metadata, *_decode_labelme_mask(shape["mask"], points))
        elif (outline := _create_labelme_outline(shape_type, points)) is not None:
            result.add(Record(name, outline, metadata=metadata))
        else:
            result.dropped.append(sanitize_json(f"{name}: a {shape_type} has no outline"))
    return result


def _create_labelme_outline(shape_type: str, points: np.ndarray) -> np.ndarray | None:
    if shape_type == "rectangle" and len(points) == 2:  # Two opposite corners.
        return np.column_stack([points[[0, 1, 1, 0], 0], points[[0, 0, 1, 1], 1]])
    if shape_type == "circle":  # The centre and a point on the circumference.
        centre, boundary_point = points
        angles = np.linspace(0, 2 * np.pi, CIRCLE_VERTEX_COUNT, endpoint=False)
        return centre + math.dist(centre, boundary_point) * np.column_stack([np.cos(angles), np.sin(angles)])
    return points if shape_type in (*LABELME_POLYGON_TYPES, "rectangle") else None


def _decode_labelme_mask(encoded_image: str, corners: np.ndarray) -> tuple[_Box, _MaskSampler]:
    """Return the box and a sampler of a mask, given a base64 image of the box whose opposite corners are `corners`."""
    with translate_decoder_errors("LabelMe mask"):
        mask = np.asarray(open_image(base64.b64decode(encoded_image)).convert("L")).T
    left, top = map(int, corners.min(axis=0))
    box = (left, top, left + mask.shape[0], top + mask.shape[1])
    return box, lambda xs, ys: mask[np.ix_(xs - left, ys - top)] > 0


def _create_metadata(**values: Any) -> dict[str, Any]:
    metadata = {key: sanitize_json(value) for key, value in values.items() if value not in (None, "")}
    return {key: normalize_text(value.strip()) if isinstance(value, str) else value for key, value in metadata.items()}
