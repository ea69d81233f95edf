"""Packing of hits, and of the shapes that they refer to, into `Answer` messages."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from shapedex_proto.common.columns import SEPARATOR
from shapedex_proto.v1 import types_pb2 as types
from shapedex_server.snapshots.shapes import ShapeTable
from shapedex_server.store.rows import ShapeAttributes

# Each message remains under gRPC's default limit of 4 MiB, unless its metadata is unusually large.
_SHAPES_PER_MESSAGE = 4096
_MATCHES_PER_MESSAGE = 1 << 16


class SearchResult(NamedTuple):
    """`hits` from queries with the mean radii `query_radii` to rows of `table`."""

    hits: np.ndarray
    query_radii: np.ndarray
    table: ShapeTable
    fields: dict[str, Any]
    """Further fields of the last `Answer`."""

    def compute_scales(self) -> np.ndarray:
        return self.table.radii.take(self.hits["b"]) / self.query_radii.take(self.hits["a"])


def pack_search_answer(answer: types.Answer, result: SearchResult) -> None:
    """Fill `answer` with the shapes and the matches of the `result` of a single query."""
    hits = result.hits
    _pack_shapes(answer.shapes, result.table, hits["b"])
    _pack_matches(answer.matches, hits, hits["a"], np.arange(len(hits), dtype=np.int32), result.compute_scales())


def iter_shape_answers(table: ShapeTable, rows: np.ndarray) -> Iterator[types.Answer]:
    """Yield the shapes in `rows` of `table`, with no matches."""
    for start in range(0, len(rows), _SHAPES_PER_MESSAGE):
        answer = types.Answer()
        _pack_shapes(answer.shapes, table, rows[start : start + _SHAPES_PER_MESSAGE])
        yield answer


def iter_search_answers(result: SearchResult) -> Iterator[types.Answer]:
    """Yield the `result` of any number of queries."""
    hits = result.hits
    rows, [b] = _factorize_rows(result.table, hits["b"])
    yield from iter_shape_answers(result.table, rows)
    yield from _iter_match_answers(hits, hits["a"].copy(), b, result.compute_scales(), result.fields)


def iter_pair_answers(hits: np.ndarray, left: ShapeTable, right: ShapeTable, **fields: Any) -> Iterator[types.Answer]:
    """Yield `hits` from rows of `left` to rows of `right`. `fields` are set in the last message."""
    if left is right:
        rows, [a, b] = _factorize_rows(left, hits["a"], hits["b"])
        sides = [(left, rows)]
    else:
        (rows, [a]), (right_rows, [b]) = _factorize_rows(left, hits["a"]), _factorize_rows(right, hits["b"])
        sides = [(left, rows), (right, right_rows)]
        b += len(rows)
    for table, rows in sides:
        yield from iter_shape_answers(table, rows)
    radii = np.concatenate([table.radii[rows] for table, rows in sides])
    yield from _iter_match_answers(hits, a, b, radii[b] / radii[a], fields)


def _pack_shapes(shapes: types.Shapes, table: ShapeTable, rows: np.ndarray) -> None:
    for name, column in table.attribute_table.pack_rows(rows).items():
        setattr(shapes, name, column)


def pack_attributes(shapes: types.Shapes, attributes: ShapeAttributes) -> None:
    """Fill the columns of `shapes` with `attributes`."""
    shapes.confidences, shapes.pixel_sizes = attributes.confidences.tobytes(), attributes.pixel_sizes.tobytes()
    shapes.extents = attributes.extents.tobytes()
    shapes.ids, shapes.measures = attributes.ids.tobytes(), attributes.measures.tobytes()
    for name in ("names", "images", "metadata", "words", "review_reasons", "segmentation_methods", "external_ids"):
        setattr(shapes, name, SEPARATOR.join(getattr(attributes, name).tolist()))


def _pack_matches(matches: types.Matches, hits: np.ndarray, a: np.ndarray, b: np.ndarray, scales: np.ndarray) -> None:
    matches.a, matches.b, matches.scales = a.tobytes(), b.tobytes(), scales.tobytes()
    # A strided `tobytes` copies value by value.
    matches.distances, matches.angles = hits["distance"].copy().tobytes(), hits["angle"].copy().tobytes()
    matches.mirrored, matches.shifts = hits["mirrored"].copy().tobytes(), hits["shift"].copy().tobytes()
    if "segment" in (hits.dtype.names or ()):  # from the partial metric, whose scale is not the ratio of the radii
        matches.segments, matches.scales = hits["segment"].tobytes(), hits["scale"].tobytes()


def _factorize_rows(table: ShapeTable, *columns: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the distinct rows of `table` in `columns`, ascending, and the columns as indices into those rows."""
    is_used, indices = np.zeros(table.selection.row_count, np.bool_), np.empty(table.selection.row_count, np.int32)
    for column in columns:
        is_used[column] = True
    rows = np.flatnonzero(is_used)
    indices[rows] = np.arange(len(rows))
    return rows, [indices[column] for column in columns]


def _iter_match_answers(
    hits: np.ndarray, a: np.ndarray, b: np.ndarray, scales: np.ndarray, fields: dict[str, Any]
) -> Iterator[types.Answer]:
    for start in range(0, max(len(hits), 1), _MATCHES_PER_MESSAGE):
        indices = slice(start, start + _MATCHES_PER_MESSAGE)
        answer = types.Answer() if indices.stop < len(hits) else types.Answer(complete=True, **fields)
        _pack_matches(answer.matches, hits[indices], a[indices], b[indices], scales[indices])
        yield answer
