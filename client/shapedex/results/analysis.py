"""The behaviour that the results of morphometric analyses share."""

import os
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from shapedex.formatting import format_count, format_list, format_table
from shapedex.renderers import call_renderer
from shapedex.results.base import REPR_ROW_COUNT, Column, MetadataKeys, QueryContext, Result
from shapedex.results.columns import append_metadata_columns, build_shape_columns
from shapedex.results.response import QueryResponse
from shapedex.results.shapes import Shapes
from shapedex.transports import Transport
from shapedex_proto.common.columns import MATCH_COLUMNS, convert_nan_to_none
from shapedex_proto.v1 import morphometrics_pb2 as messages
from shapedex_proto.v1 import types_pb2 as types

type Label = str | int | float | bool

_UNDISPLAYED_COLUMNS = ("image", "confidence", "segmentation_method")  # `review_reason` flags a low confidence.


class AnalysisResponse:
    """The parts of the response of a morphometric call."""

    def __init__(self, transport: Transport, parts: Iterable[Any]) -> None:
        self._parts = list(parts)
        self.exclusions = getattr(self._parts[-1], "exclusions", messages.Exclusions())
        answers = [part.answer for part in self._parts if hasattr(part, "answer") and part.HasField("answer")]
        columns = [part.matches for part in self._parts if hasattr(part, "matches") and part.HasField("matches")]
        matches = {
            name: _concatenate_field(columns, name, dtype).tobytes()
            for name, dtype in MATCH_COLUMNS.items()
            if name != "segments"
        }
        self.query_response = QueryResponse(transport, [*answers, types.Answer(matches=matches)])

    def get_array(self, field: str, dtype: type = np.float64) -> np.ndarray:
        return _concatenate_field(self._parts, field, dtype)

    def get_messages(self, field: str) -> list[Any]:
        return [message for part in self._parts for message in getattr(part, field)]

    def get_labels(self) -> list[Any]:
        return list(map(unpack_label, self.get_messages("labels")))


class Analysis[Row](Result[Row]):
    """A result that has a summary, a figure, and counts of the shapes that it excludes."""

    is_truncated = False

    def __init__(self, response: AnalysisResponse, origin: QueryContext) -> None:
        self.origin, self._response = origin, response.query_response
        self.low_confidence_count: int = response.exclusions.low_confidence_count
        """The number of low-confidence shapes that were excluded."""
        self.unlabelled_count: int = response.exclusions.unlabelled_count
        """The number of shapes that were excluded because they have no label."""
        self._singleton_labels = list(map(unpack_label, response.exclusions.singleton_labels))

    @property
    @abstractmethod
    def summary(self) -> str:
        """The main result, in one line."""

    @property
    def notes(self) -> list[str]:
        """Sentences that state what was excluded, and other caveats."""
        notes = []
        if count := self.low_confidence_count:
            notes.append(f"Excluded {format_count(count, 'low-confidence shape')}; confirmed shapes are included.")
        if count := self.unlabelled_count:
            notes.append(f"Excluded {format_count(count, 'shape')} without a value for {self.origin.request.by!r}.")
        if labels := list(map(str, self._singleton_labels)):
            notes.append(f"Excluded {format_count(len(labels), 'group')} of one shape: {format_list(labels)}.")
        return notes

    @property
    def display_notes(self) -> list[str]:
        """`notes`, and any that apply only to `get_display_columns`."""
        return self.notes

    def get_display_columns(self) -> dict[str, Column]:
        """Return the columns that are displayed in the terminal, the report and the repr."""
        columns = self.columns(keys=())
        if len(set(columns.get("folder", ()))) < 2:
            columns.pop("folder", None)
        return {
            name: column
            for name, column in columns.items()
            if name in ("id", "name")
            or (name not in _UNDISPLAYED_COLUMNS and any(value is not None for value in column))
        }

    def plot(self, path: str | os.PathLike[str] | None = None) -> Any:
        """Return the result's matplotlib `Figure`, and save it to `path` if given: a .svg, .pdf or .png file."""
        return call_renderer("figure", self, path)

    def __repr__(self) -> str:
        names, rows = to_rows(self.get_display_columns())
        lines = format_table(names, islice(rows, REPR_ROW_COUNT)).splitlines() + (["…"] if next(rows, None) else [])
        return "\n  ".join([f"{type(self).__name__} ({self.summary})", *lines, *self.display_notes])


class ShapeAnalysis[Row](Analysis[Row]):
    """An analysis with a row for each shape."""

    @cached_property
    def shapes(self) -> Shapes:
        """The analysed shapes, ordered by id. Every array of the result is in this order."""
        return Shapes(self._response, self.origin)

    def __len__(self) -> int:
        return len(self.shapes)

    def _join_shape_columns(self, columns: dict[str, Column], keys: MetadataKeys) -> dict[str, Column]:
        """Return `columns` between the identifying columns of the shapes and their metadata."""
        table, rows = self.shapes.table, np.arange(len(self.shapes))
        return append_metadata_columns(build_shape_columns(table, rows) | columns, table, {"": rows}, keys)


def to_list(column: Column) -> list[Any]:
    """Return the Python values of `column`, with None for NaN."""
    return column if isinstance(column, list) else list(map(convert_nan_to_none, column.tolist()))


def to_rows(columns: dict[str, Column]) -> tuple[list[str], Iterator[tuple]]:
    """Return the names of `columns`, and an iterator of their rows."""
    return list(columns), zip(*map(to_list, columns.values()), strict=True)


def unpack_label(message: messages.Label) -> Any:
    return getattr(message, field) if (field := message.WhichOneof("value")) else None


def to_label_column(labels: list[Any]) -> Column:
    return np.array(labels, np.float64) if any(isinstance(label, float) for label in labels) else labels


def _concatenate_field(parts: list[Any], field: str, dtype: Any) -> np.ndarray:
    return np.concatenate([np.empty(0, dtype), *(np.asarray(getattr(part, field), dtype) for part in parts)])
