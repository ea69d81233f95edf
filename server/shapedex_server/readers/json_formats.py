"""JSON files of outlines: detection of their format, and GeoJSON."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from shapedex_proto.common.errors import InvalidInput
from shapedex_proto.common.formats import EXTRA_COLUMNS, GEOJSON_HOLES, GEOJSON_NAME, GEOJSON_PREFIX, GEOJSON_REVERSED
from shapedex_proto.common.tables import decode_text, normalize_text
from shapedex_server.readers.annotation_formats import read_coco, read_labelme
from shapedex_server.readers.content import Coordinates, Record, Records, UnrelatedFileError, format_part_name
from shapedex_server.readers.coordinates import flip_y
from shapedex_server.readers.limits import MAX_RECORDS, check_limit
from shapedex_server.readers.text import parse_hole_count, parse_json, parse_pixel_size, parse_points, sanitize_json

GEOJSON_TYPES = (
    *("FeatureCollection", "Feature", "GeometryCollection"),
    *("Polygon", "MultiPolygon", "LineString", "MultiLineString", "Point", "MultiPoint"),
)
# The `crs` names of WGS 84 and of the EPSG range of geographic systems. RFC 7946 removed `crs`, but GDAL writes it.
GEOGRAPHIC_CRS = re.compile(r"CRS:?8[34]|EPSG\D+(4[0-9]{3}|7844)\b", re.IGNORECASE)
MAX_LONGITUDE, MAX_LATITUDE = 360.001, 90.001  # Some files count longitude from 0, and some exceed a pole by rounding.


def read_json(content: bytes, stem: str) -> Records:
    """Read `content` as GeoJSON, COCO or LabelMe, according to its keys. Default shape names use `stem`."""
    document = parse_json(decode_text(content), "the file")
    if _has_object_with_key(document, "segmentation"):  # COCO's format for a model's predictions.
        document = {"annotations": document}
    elif document and isinstance(document, list) and all(map(_is_geojson, document)):  # QuPath's default export.
        document = {"type": "FeatureCollection", "features": document}
    fields = document if isinstance(document, dict) else {}
    try:
        if _is_geojson(fields):
            return _read_geojson(fields, stem)
        if _has_object_with_key(fields.get("annotations"), "segmentation"):
            return read_coco(fields)
        if _has_object_with_key(fields.get("shapes"), "points"):
            return read_labelme(fields, stem)
    except InvalidInput:
        raise
    except KeyError as error:
        raise InvalidInput(f"a JSON object lacks the key {error}") from error
    except (AttributeError, IndexError, OverflowError, RecursionError, TypeError, ValueError) as error:
        raise InvalidInput(f"a JSON value has the wrong type for its format: {error}") from error
    raise UnrelatedFileError("the JSON file contains no GeoJSON geometry, COCO segmentations or LabelMe shapes")


def _is_geojson(value: Any) -> bool:
    return isinstance(value, dict) and value.get("type") in GEOJSON_TYPES


def _has_object_with_key(items: Any, key: str) -> bool:
    return isinstance(items, list) and any(isinstance(item, dict) and key in item for item in items)


def _read_geojson(document: dict[str, Any], stem: str) -> Records:
    """Read a shape from each polygon and closed line. A polygon's interior rings are counted as holes."""
    items = document["features"] if document["type"] == "FeatureCollection" else [document]
    check_limit(len(items), MAX_RECORDS, "features")
    features = [item if "geometry" in item else {"geometry": item} for item in items]
    is_y_down = any(map(_is_qupath_feature, features))
    result = Records()
    for index, feature in enumerate(features):
        _add_feature(result, feature, format_part_name(stem, index, len(features)), is_y_down)
    is_export = all(GEOJSON_NAME in (feature.get("properties") or {}) for feature in features)
    if not (is_y_down or is_export):
        result.coordinates = _infer_coordinates(document.get("crs"), result.records)
    return result


def _is_qupath_feature(feature: dict[str, Any]) -> bool:
    """Return whether `feature` is in pixels from the top left. QuPath has named the object's type in three ways."""
    has_object_type = not {"objectType", "object_type"}.isdisjoint(feature.get("properties") or {})
    return has_object_type or re.fullmatch(r"Path\w+Object", str(feature.get("id"))) is not None


def _infer_coordinates(crs: Any, records: list[Record]) -> Coordinates:
    limits = np.array([MAX_LONGITUDE, MAX_LATITUDE])
    is_in_range = all(record.outline is None or (np.abs(record.outline) <= limits).all() for record in records)
    if crs:
        return Coordinates.GEOGRAPHIC if is_in_range and GEOGRAPHIC_CRS.search(str(crs)) else Coordinates.PLANAR
    return Coordinates.ASSUMED_GEOGRAPHIC if is_in_range else Coordinates.ASSUMED_Y_UP


def _add_feature(result: Records, feature: dict[str, Any], default_name: str, is_y_down: bool) -> None:
    properties = sanitize_json(dict((feature.get("properties") or {}).items()))
    exported_holes = parse_hole_count(properties.pop(GEOJSON_HOLES, 0))
    extras = {name: properties.pop(GEOJSON_PREFIX + name, None) for name in EXTRA_COLUMNS}
    is_reversed = properties.pop(GEOJSON_REVERSED, False)
    if GEOJSON_NAME in properties:
        name = str(properties.pop(GEOJSON_NAME))
    else:
        properties = {
            key: normalize_text(value) if isinstance(value, str) else value
            for key, value in properties.items()
            if value is not None
        }
        names = [value for key, value in properties.items() if key.lower() == "name" and value != ""]
        name = sanitize_json(str(names[0] if names else feature.get("id", default_name)))
    parts = list(_iterate_parts(feature["geometry"], name)) if feature["geometry"] else ["a feature without geometry"]
    for index, part in enumerate(parts or ["an empty geometry"]):
        if isinstance(part, str):
            result.dropped.append(f"{name}: {part} has no outline")
        else:
            ring, holes = part
            ring = ring[::-1] if is_reversed else ring
            ring = ring[:-1] if _is_closed(ring) else ring
            outline = ring.copy() if is_y_down else flip_y(ring)
            part_name = format_part_name(name, index, len(parts))
            pixel_size = parse_pixel_size(extras["pixel_size"])
            result.add(Record(part_name, outline, None, holes or exported_holes, dict(properties), pixel_size))


def _iterate_parts(geometry: dict[str, Any], name: str) -> Iterator[tuple[np.ndarray, int] | str]:
    """Yield each exterior ring with its hole count, or a description of a part that has no outline."""
    geometry_type = geometry["type"]
    if geometry_type == "GeometryCollection":
        for member in geometry["geometries"]:
            yield from _iterate_parts(member, name)
    elif geometry_type in ("Polygon", "MultiPolygon"):
        for rings in [geometry["coordinates"]] if geometry_type == "Polygon" else geometry["coordinates"]:
            yield (parse_points(rings[0], name), len(rings) - 1) if rings else "an empty polygon"
    elif geometry_type in ("LineString", "MultiLineString"):
        for line in [geometry["coordinates"]] if geometry_type == "LineString" else geometry["coordinates"]:
            points = parse_points(line, name)
            yield (points, 0) if _is_closed(points) else "an open line"
    elif geometry_type in ("Point", "MultiPoint"):
        yield f"a {geometry_type.lower()}"
    else:
        raise InvalidInput(f"{name}: {str(geometry_type)[:40]!r} is not a GeoJSON geometry type")


def _is_closed(points: np.ndarray) -> bool:
    return len(points) > 1 and np.array_equal(points[0], points[-1])
