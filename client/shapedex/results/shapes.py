"""The row and result types of shape queries."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import pairwise, repeat
from typing import Any, NamedTuple

import numpy as np

from shapedex.renderers import call_renderer
from shapedex.results.base import Column, MetadataKeys, QueryContext, Result
from shapedex.results.columns import append_metadata_columns, build_shape_columns, select_texts
from shapedex.results.response import QueryResponse
from shapedex.results.segments import PartialMatch, PartialPair, Segment
from shapedex.shape import Shape

_ALIGNMENT_FIELDS = {
    "distance": "distances",
    "angle": "angles",
    "mirrored": "mirrored",
    "scale": "scales",
    "shift": "shifts",
}
"""The field of the `Matches` message for each field of `Match`."""


class Match(NamedTuple):
    """A shape, and the alignment of the query with it."""

    shape: Shape
    distance: float
    """The distance under the query's metric; by default, the root-mean-square difference of the two series."""
    angle: float | None
    """The rotation of the query onto the shape, after any reflection: -180 to 180 degrees, anticlockwise on screen."""
    mirrored: bool
    """Whether the query is first reflected horizontally."""
    scale: float | None
    """The shape's mean radius divided by the query's."""
    shift: int
    """`np.roll(query, shift)`, or `np.roll(query[::-1], shift)` if mirrored, aligns with the shape's series."""


class Pair(NamedTuple):
    """Two shapes, and the alignment of `a` with `b`. The other fields are as in `Match`."""

    a: Shape
    b: Shape
    distance: float
    angle: float | None
    mirrored: bool
    scale: float | None
    shift: int


class Motif(NamedTuple):
    """A group of repeated shapes."""

    centre: Shape
    members: Matches
    """The matches of the centre with the other shapes, nearest first."""

    def __repr__(self) -> str:
        return f"Motif(centre={self.centre!r}, {len(self.members):,} members)"

    def _repr_html_(self) -> str | None:
        return call_renderer("notebook", self)


class Discord(NamedTuple):
    """An outlier, and the distance to its nearest neighbour."""

    shape: Shape
    distance: float
    nearest: Match


class Shapes(Result[Shape]):
    """Stored shapes, ordered by id."""

    def __init__(self, response: QueryResponse, origin: QueryContext) -> None:
        self.table, self.origin = response.shapes, origin
        self.next_page_token = response.next_page_token
        """The `page_token` of the next page, or None if there is none."""

    def __len__(self) -> int:
        return len(self.table.ids)

    def _get_rows(self, start: int, stop: int) -> list[Shape]:
        return [Shape(self.table, row) for row in range(start, stop)]

    def columns(self, keys: MetadataKeys = None) -> dict[str, Column]:
        rows, measures = np.arange(len(self)), self.table.measures
        columns = {
            **build_shape_columns(self.table, rows),
            "page": measures["page"],
            **dict(zip(("x", "y", "width", "height"), measures["box"].T, strict=True)),
            **{name: measures[name] for name in ("area", "holes", "touches_border")},
            "sax_word": select_texts(self.table, "words", rows),
            "sax_shift": measures["sax_shift"],
            "segmentation_method": select_texts(self.table, "segmentation_methods", rows),
            "pixel_size": self.table.pixel_sizes,
        }
        if not np.isnan(self.table.pixel_sizes).all():
            columns |= dict(
                zip(("length_mm", "breadth_mm", "perimeter_mm", "area_mm2"), self.table.sizes.T, strict=True)
            )
        return append_metadata_columns(columns, self.table, {"": rows}, keys)


class MatchResult[Row](Result[Row]):
    """A view of the matches from `start` to `stop` in a response."""

    def __init__(
        self,
        response: QueryResponse,
        origin: QueryContext,
        start: int = 0,
        stop: int | None = None,
        query_index: int = 0,
    ) -> None:
        self._response, self.origin, self._query_index = response, origin, query_index
        self._start, self._stop = start, len(response["distances"]) if stop is None else stop
        self.approximate, self.threshold = response.approximate, response.threshold

    @property
    def distances(self) -> np.ndarray:
        """The float64 distance of each match."""
        return self._get_column("distances")

    @property
    def checked(self) -> int:
        """The number of pairs whose true distance `method="projection"` computed."""
        return self._response.checked

    @property
    def interrupted(self) -> bool:
        """Whether a KeyboardInterrupt ended `method="projection"` early."""
        return self._response.interrupted

    def __len__(self) -> int:
        return self._stop - self._start

    def _get_column(self, field: str) -> np.ndarray:
        return self._response[field][self._start : self._stop]

    def _get_shapes(self, side: str, start: int, stop: int) -> Iterable[Shape]:
        return map(Shape, repeat(self._response.shapes), self._get_column(side)[start:stop].tolist())

    def _build_rows(self, row_type: Any, partial_type: Any, start: int, stop: int, *first_fields: Any) -> list[Any]:
        """Return rows of `first_fields`, then the fields of `Match`, and under the partial metric its further ones."""
        response, rows = self._response, slice(self._start + start, self._start + stop)
        shape_rows, distances, angles, mirrored, scales, shifts, segments = [
            response[field][rows].tolist() for field in ("b", *_ALIGNMENT_FIELDS.values(), "segments")
        ]
        angles, scales = ([value if value == value else None for value in values] for values in (angles, scales))
        shapes = map(Shape, repeat(response.shapes), shape_rows)
        records = zip(*first_fields, shapes, distances, angles, mirrored, scales, shifts, strict=True)
        if not segments:
            return list(map(tuple.__new__, repeat(row_type), records))  # twice as fast as the constructor
        return [
            partial_type(*values, segment[1], Segment(*segment[:2]), Segment(*segment[2:4]), segment[4:])
            for values, segment in zip(records, segments, strict=True)
        ]

    def _build_side_columns(self, side: str, prefix: str = "") -> dict[str, Column]:
        return build_shape_columns(self._response.shapes, self._get_column(side), prefix)

    def _build_alignment_columns(self) -> dict[str, Column]:
        columns: dict[str, Column] = {name: self._get_column(field) for name, field in _ALIGNMENT_FIELDS.items()}
        if len(segments := self._get_column("segments")):
            columns |= {name: segments[name] for name in ("overlap", *(segments.dtype.names or ()))}
        return columns

    def _append_metadata(self, columns: dict[str, Column], keys: MetadataKeys, **prefixes: str) -> dict[str, Column]:
        """Append the metadata of each side, `a` or `b`, that has an entry in `prefixes`."""
        rows_by_prefix = {prefix: self._get_column(side) for side, prefix in prefixes.items()}
        return append_metadata_columns(columns, self._response.shapes, rows_by_prefix, keys)


class Matches(MatchResult[Match]):
    """The shapes nearest to a query, nearest first."""

    @property
    def query_review_reason(self) -> str | None:
        """If the query is an image whose outline is low-confidence, the cause. The matches may then be wrong."""
        return self._response.query_review_reasons.get(self._query_index)

    def _get_rows(self, start: int, stop: int) -> list[Match]:
        return self._build_rows(Match, PartialMatch, start, stop)

    def columns(self, keys: MetadataKeys = None) -> dict[str, Column]:
        return self._append_metadata(self._build_side_columns("b") | self._build_alignment_columns(), keys, b="")


class Searches(Result[Matches]):
    """The matches of each query of `search_many`. The table has a row for each match, with its `query`'s index."""

    is_truncated = False  # There is a row for every query.

    def __init__(self, response: QueryResponse, origin: QueryContext, queries: Sequence[Any]) -> None:
        self._matches, self._response, self._queries, self.origin = Matches(response, origin), response, queries, origin
        self._offsets = np.searchsorted(response["a"], np.arange(len(queries) + 1))
        self.approximate, self.threshold = response.approximate, response.threshold

    @property
    def query_review_reasons(self) -> dict[int, str]:
        """`Matches.query_review_reason` by the index of each query that has one."""
        return dict(sorted(self._response.query_review_reasons.items()))

    def __len__(self) -> int:
        return len(self._queries)

    def _get_rows(self, start: int, stop: int) -> list[Matches]:
        collection, request, *_ = self.origin
        bounds = pairwise(self._offsets[start : stop + 1].tolist())
        return [
            Matches(self._response, QueryContext(collection, request, None, self._queries[index]), first, end, index)
            for index, (first, end) in enumerate(bounds, start)
        ]

    def columns(self, keys: MetadataKeys = None) -> dict[str, Column]:
        matches = self._matches
        columns = {"query": matches._get_column("a")} | matches._build_side_columns("b")
        return matches._append_metadata(columns | matches._build_alignment_columns(), keys, b="")


class Pairs(MatchResult[Pair]):
    """Close pairs, nearest first. A join with `each` orders them by `a`, then by distance."""

    def _get_rows(self, start: int, stop: int) -> list[Pair]:
        return self._build_rows(Pair, PartialPair, start, stop, self._get_shapes("a", start, stop))

    def columns(self, keys: MetadataKeys = None) -> dict[str, Column]:
        columns = self._build_side_columns("a", "a_") | self._build_side_columns("b", "b_")
        return self._append_metadata(columns | self._build_alignment_columns(), keys, a="a_", b="b_")


class Discords(MatchResult[Discord]):
    """The shapes farthest from their nearest neighbour, farthest first."""

    def _get_rows(self, start: int, stop: int) -> list[Discord]:
        rows = zip(
            self._get_shapes("a", start, stop),
            self._build_rows(Match, PartialMatch, start, stop),
            strict=True,
        )
        return [Discord(shape, nearest.distance, nearest) for shape, nearest in rows]

    def columns(self, keys: MetadataKeys = None) -> dict[str, Column]:
        columns = (
            self._build_side_columns("a") | {"distance": self.distances} | self._build_side_columns("b", "nearest_")
        )
        return self._append_metadata(columns, keys, a="", b="nearest_")


class Motifs(MatchResult[Motif]):
    """Motifs, largest first. `distances` and the table have one row for each member."""

    @cached_property
    def _offsets(self) -> list[int]:
        return np.flatnonzero(np.diff(self._get_column("a"), prepend=-1, append=-1)).tolist() or [0]

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def _get_rows(self, start: int, stop: int) -> list[Motif]:
        return [
            Motif(centre, Matches(self._response, self.origin._replace(query=centre), first, end))
            for first, end in pairwise(self._offsets[start : stop + 1])
            for centre in self._get_shapes("a", first, first + 1)
        ]

    def columns(self, keys: MetadataKeys = None) -> dict[str, Column]:
        motif_numbers = np.repeat(np.arange(1, len(self) + 1), np.diff(self._offsets))
        columns = {"motif": motif_numbers} | self._build_side_columns("a", "centre_") | self._build_side_columns("b")
        return self._append_metadata(columns | self._build_alignment_columns(), keys, a="centre_", b="")
