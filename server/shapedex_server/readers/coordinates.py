"""Conversion of a file's coordinates to planar coordinates with y down, as in an image."""

import numpy as np

from shapedex_server.readers.content import Coordinates, Records

MAX_EDGE_DEGREES = 1.0  # Longer edges are subdivided, because a straight edge in longitude and latitude is curved.
MAX_EDGE_SUBDIVISIONS = 16

NOTES = {
    Coordinates.ASSUMED_Y_DOWN: (
        "the direction of y is not stated, and was read as down, as in an image. If it points up, as in R, Momocs or "
        'a plot, matches with images are reported as mirrored: set y_axis to "up", or to "down" to confirm'
    ),
    Coordinates.ASSUMED_Y_UP: (
        "the coordinates are not longitude and latitude and have no `crs`, and y was read as up, as on a map. If they "
        'are pixels, matches with images are reported as mirrored: set y_axis to "down", or to "up" to confirm'
    ),
    Coordinates.ASSUMED_GEOGRAPHIC: (
        "the coordinates were read as longitude and latitude, and each outline was projected about its centre. "
        'If they are planar, set y_axis to "up" or "down"'
    ),
}
UNPROJECTED_NOTE = (
    "the coordinates could be longitude and latitude, but were read as planar because y_axis is set. "
    "To project them, add the file to a collection without that setting"
)


def flip_y(points: np.ndarray) -> np.ndarray:
    """Convert `(m, 2)` `points` between y up and y down. Negation is exact, unlike `height - y`."""
    return np.column_stack([points[:, 0], 0.0 - points[:, 1]])


def resolve_coordinates(result: Records, y_axis: str | None) -> Records:
    """Flip or project the outlines of `result` in place, and add a note for an unconfirmed assumption.

    Args:
        result: A reader's result, in which y is negated already if it is known or assumed to point up.
        y_axis: "up" or "down" if the user states the direction for files that do not, or else None.
    """
    records = [record for record in result.records if record.outline is not None]
    coordinates = result.coordinates
    if records and y_axis is None and coordinates in NOTES:
        result.notes.append(NOTES[coordinates])
    elif records and coordinates is Coordinates.ASSUMED_GEOGRAPHIC:
        result.notes.append(UNPROJECTED_NOTE)
    if coordinates is Coordinates.GEOGRAPHIC or (coordinates is Coordinates.ASSUMED_GEOGRAPHIC and y_axis is None):
        transform = _project_outline
    elif coordinates in NOTES and y_axis == ("up" if coordinates is Coordinates.ASSUMED_Y_DOWN else "down"):
        transform = flip_y
    else:
        return result
    for record in records:
        assert record.outline is not None
        record.outline = transform(record.outline)
    return result


def _project_outline(points: np.ndarray) -> np.ndarray:
    """Apply Lambert's azimuthal equal-area projection about the centre of `points`, `(longitude, -latitude)`.

    The result is in degrees of arc and retains the centre's coordinates, so that its box still locates the feature.
    """
    longitudes, latitudes = np.radians(_subdivide_edges(points)).T
    vectors = np.column_stack([np.cos(longitudes), np.sin(longitudes), np.tan(latitudes)]) * np.cos(latitudes)[:, None]
    next_vectors = np.roll(vectors, -1, axis=0)
    centre = np.linalg.norm(next_vectors - vectors, axis=1) @ (vectors + next_vectors)
    longitude, latitude = np.arctan2(centre[1], centre[0]), np.arctan2(centre[2], np.hypot(*centre[:2]))
    east = np.array([-np.sin(longitude), np.cos(longitude), 0])
    vertical = np.array([np.cos(longitude), np.sin(longitude), np.tan(latitude)]) * np.cos(latitude)
    scale = np.sqrt(2 / np.maximum(1 + vectors @ vertical, 1e-12))
    offsets = vectors @ np.column_stack([east, np.cross(vertical, east)]) * scale[:, None]
    return np.degrees(offsets + np.array([longitude, latitude]))


def _subdivide_edges(points: np.ndarray) -> np.ndarray:
    edges = np.roll(points, -1, axis=0) - points
    edges[:, 0] = (edges[:, 0] + 180) % 360 - 180  # An edge may cross the antimeridian.
    counts = np.clip(np.ceil(np.abs(edges).max(axis=1) / MAX_EDGE_DEGREES), 1, MAX_EDGE_SUBDIVISIONS).astype(int)
    steps = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    return np.repeat(points, counts, axis=0) + np.repeat(edges / counts[:, None], counts, axis=0) * steps[:, None]
