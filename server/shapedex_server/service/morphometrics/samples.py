"""The sample of shapes that a morphometric call analyses, and the messages that describe it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import batched
from typing import Any

import numpy as np

from shapedex_proto.common.errors import InvalidInput, LimitExceeded, NotFound
from shapedex_proto.v1 import morphometrics_pb2 as messages
from shapedex_server.metrics.base import Metric
from shapedex_server.runtime.execution import Executor
from shapedex_server.segmentation.figures import LOW_CONFIDENCE_THRESHOLD
from shapedex_server.service.filters import SelectedShapes, select_shapes
from shapedex_server.service.metric_binding import bind_metric
from shapedex_server.service.options import QueryOptions
from shapedex_server.service.responses import iter_shape_answers
from shapedex_server.snapshots.engine import Engine
from shapedex_server.snapshots.shapes import ShapeTable
from shapedex_server.store.labels import read_labels
from shapedex_server.store.shapes import read_outlines

_OUTLINES_PER_TASK, _OUTLINES_PER_BATCH = (1024, 2048), 256  # DuckDB decodes 2,048 rows to read any of them.
_ITEMS_PER_MESSAGE, _VALUES_PER_MESSAGE = 256, 1 << 16
_LABEL_FIELDS = {str: "text", int: "integer", float: "number", bool: "boolean"}


@dataclass(frozen=True)
class Sample:
    shapes: SelectedShapes
    executor: Executor
    rows: np.ndarray  # Ascending int32.
    groups: np.ndarray  # For each of `rows`, an index into `labels`, or -1.
    labels: list[Any] = field(default_factory=list)
    exclusions: messages.Exclusions = field(default_factory=messages.Exclusions)

    @property
    def table(self) -> ShapeTable:
        return self.shapes.table

    @property
    def is_series(self) -> np.ndarray:
        """For each of `rows`, whether it is a bare series."""
        return np.isnan(self.table.areas[self.rows])

    def filter_rows(self, mask: np.ndarray, **exclusions: Any) -> Sample:
        """Return the rows in `mask`, with only the labels that they use, and `exclusions` added."""
        used_groups = np.unique(self.groups[mask & (self.groups >= 0)])
        groups = np.where(self.groups[mask] < 0, -1, used_groups.searchsorted(self.groups[mask]))
        all_exclusions = messages.Exclusions(**exclusions)
        all_exclusions.MergeFrom(self.exclusions)
        labels = [self.labels[group] for group in used_groups]
        return replace(self, rows=self.rows[mask], groups=groups, labels=labels, exclusions=all_exclusions)

    def exclude_unlabelled(self) -> Sample:
        return self.filter_rows(self.groups >= 0, unlabelled_count=np.count_nonzero(self.groups < 0))

    def exclude_singletons(self) -> Sample:
        sizes = np.bincount(self.groups, minlength=len(self.labels))
        labels = pack_labels([self.labels[group] for group in np.flatnonzero(sizes == 1)])
        return self.filter_rows(sizes[self.groups] > 1, singleton_labels=labels)

    def require_min_count(self, subject: str, count: int, min_count: int, noun: str = "shapes") -> None:
        """Raise `InvalidInput`, with the exclusions as the likely cause, if `count` is less than `min_count`."""
        causes = {
            "low-confidence shapes (confirm_shapes includes them)": self.exclusions.low_confidence_count,
            "shapes without the label": self.exclusions.unlabelled_count,
            "groups of one shape": len(self.exclusions.singleton_labels),
        }
        if count < min_count:
            excluded = "".join(f"; excluded {cause}: {number:,}" for cause, number in causes.items() if number)
            raise InvalidInput(f"{subject} needs at least {min_count:,} {noun}, got {count:,}{excluded}")

    def require_max_count(self, subject: str, count: int, max_count: int, noun: str, alternative: str) -> None:
        """Raise `LimitExceeded`, suggesting `alternative`, if `count` is greater than `max_count`."""
        if count > max_count:
            raise LimitExceeded(f"{subject} takes at most {max_count:,} {noun}, got {count:,}: {alternative}")

    def require_outlines(self, subject: str) -> None:
        if self.is_series.any():
            name = self.table.attributes.names[self.rows[self.is_series.argmax()]]
            raise InvalidInput(
                f'{subject} needs outlines, and {name!r} is a bare series; where="area IS NOT NULL" excludes it'
            )

    def bind_metric(self, options: QueryOptions) -> Metric:
        selection = self.shapes.selection.intersect_mask(self.table.make_mask(self.table.ids[self.rows]))
        metric = bind_metric(SelectedShapes(self.table, selection), options, self.executor)
        if metric.selection.selected_count != len(self.rows):
            raise NotFound("a shape was deleted during the call: retry it")
        return metric

    def map_outlines(
        self, function: Callable[[Sequence[np.ndarray]], np.ndarray], rows: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the concatenated results of `function` on batches of the outlines of `rows`, or of the sample."""
        ids = self.table.ids[self.rows if rows is None else rows]

        def process_range(indices: slice) -> np.ndarray:
            with self.table.store.open_cursor() as cursor:
                outlines = read_outlines(cursor, np.unique(ids[indices]))
            if missing_ids := set(ids[indices].tolist()) - outlines.keys():
                raise NotFound(f"shape {min(missing_ids)} was deleted during the call: retry it")
            ordered = map(outlines.__getitem__, ids[indices].tolist())
            batches = batched(
                (np.empty((0, 2)) if outline is None else outline for outline in ordered),
                _OUTLINES_PER_BATCH,
                strict=False,
            )
            return np.concatenate([function(batch) for batch in batches])

        ranges = self.executor.split_range(len(ids), *_OUTLINES_PER_TASK)
        return np.concatenate(self.executor.map(process_range, ranges, "reading outlines"))

    def iter_responses(self, response_type: Any, rows: np.ndarray | None = None, **fields: Any) -> Iterator[Any]:
        """Yield the shapes in `rows` (by default, the sample's), the repeated `fields` in parts, and the exclusions.

        A field is an array, a list of messages, or a dictionary of arrays for a nested message.
        """
        if has_shapes := "answer" in response_type.DESCRIPTOR.fields_by_name:
            answers = iter_shape_answers(self.table, self.rows if rows is None else rows)
            yield from (response_type(answer=answer) for answer in answers)
        for name, value in fields.items():
            for nested_name, values in value.items() if isinstance(value, dict) else [("", value)]:
                yield from (
                    response_type(**{name: {nested_name: part} if nested_name else part})
                    for part in _split_values(values)
                )
        last = response_type(answer={"complete": True}) if has_shapes else response_type()
        if "exclusions" in response_type.DESCRIPTOR.fields_by_name:
            last.exclusions.CopyFrom(self.exclusions)
        yield last


def select_sample(engine: Engine, request: Any, executor: Executor, include_low_confidence: bool = False) -> Sample:
    """Return the shapes that satisfy the `where` of `request`, grouped by its `by`, if it has one."""
    sequence = engine.commit_sequence
    [shapes] = select_shapes(engine, [(request.collection, request.options.where)], executor)
    table, rows = shapes.table, np.sort(shapes.selection.rows)
    groups, labels = np.full(table.selection.row_count, -1), []
    if key := getattr(request, "by", ""):

        def fetch_labels() -> Any:
            with table.store.open_read_transaction() as cursor:
                return read_labels(cursor, table.settings.id, key)

        ids, id_groups, labels = table.get_or_compute(("labels", key, sequence), fetch_labels)
        labelled_rows = table.find_rows(ids)
        groups[labelled_rows[labelled_rows >= 0]] = id_groups[labelled_rows >= 0]
    is_included = (table.attributes.confidences[rows] >= LOW_CONFIDENCE_THRESHOLD) | include_low_confidence
    sample = Sample(shapes, executor, rows, groups[rows], labels)
    return sample.filter_rows(is_included, low_confidence_count=np.count_nonzero(~is_included))


def pack_labels(labels: Sequence[Any]) -> list[messages.Label]:
    return [messages.Label(**{} if label is None else {_LABEL_FIELDS[type(label)]: label}) for label in labels]


def to_match_columns(hits: np.ndarray, a: np.ndarray, b: np.ndarray, scales: np.ndarray) -> dict[str, np.ndarray]:
    """Return the fields of a `MatchColumns` message for `hits`, whose sides have the indices `a` and `b`."""
    columns = {f"{name}s": hits[name] for name in ("distance", "angle", "shift")}
    return columns | {"a": a, "b": b, "mirrored": hits["mirrored"], "scales": scales}


def _split_values(values: np.ndarray | list[Any]) -> Iterator[list[Any]]:
    if isinstance(values, list):
        return (values[start : start + _ITEMS_PER_MESSAGE] for start in range(0, len(values), _ITEMS_PER_MESSAGE))
    starts = range(0, values.size, _VALUES_PER_MESSAGE)
    return (values.flat[start : start + _VALUES_PER_MESSAGE].tolist() for start in starts)
