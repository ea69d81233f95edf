"""The interface of a metric. Search, pairs, join, motifs and discords depend on nothing else.

A metric must define `name` and `measure_rows`, its distance. It may also declare descriptors and parameters, replace
the full scan of `find_nearest` with a candidate search, and override the batch methods with faster ones.

Every method returns `HIT` records, in which `a` is a query or a row of the left side and `b` a row of the right side.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from shapedex_server.distances.exact import Invariances
from shapedex_server.distances.features import Features
from shapedex_server.forest.hits import UNLIMITED, concatenate_hits
from shapedex_server.metrics.collectors import TopKCollector, collect_hits
from shapedex_server.metrics.selection import RowSelection
from shapedex_server.runtime.execution import Executor


class DescriptorColumn(Protocol):
    """The descriptors of the first `row_count` rows of a collection, with any index over them. It is immutable.

    Calling the class with no arguments creates the empty column. A snapshot computes the rest at first use.
    """

    @property
    def row_count(self) -> int: ...

    @staticmethod
    def compute_batch(shapes: Sequence[Any], /) -> Any:
        """Return the descriptors of `shapes`: `(m, 2)` outlines or, in an `ImageDescriptorColumn`, `FigureImage`s."""

    def extend_rows(self, batches: Iterable[Any]) -> Self:
        """Return the column with the rows of `batches`, results of `compute_batch`, appended."""

    def get_row(self, row: int) -> Any:
        """Return the descriptor of `row`, as a batch of one."""


class FigureImage(NamedTuple):
    """An `(m, 2)` outline, and a JPEG that covers `box`, an `(x, y, width, height)` in the same coordinates."""

    outline: np.ndarray
    jpeg: bytes
    box: Sequence[float]


class ImageDescriptorColumn(ABC):
    """A `DescriptorColumn` whose batches are arrays computed from `FigureImage`s. That is slow, so they are stored."""

    @staticmethod
    @abstractmethod
    def get_storage_name() -> str:
        """Return the name of its rows in the store, which changes with the algorithm."""

    @staticmethod
    @abstractmethod
    def encode_batch(batch: np.ndarray) -> list[bytes]:
        """Return the stored value of each row of `batch`."""

    @staticmethod
    @abstractmethod
    def decode_batch(values: Sequence[bytes | None]) -> np.ndarray:
        """Return the batch of stored `values`, with zeros for None."""


type Descriptors = Mapping[type[DescriptorColumn], Any]


class Parameter(NamedTuple):
    """An option of a metric. `name` is that of a field of the `Ranking` message."""

    name: str
    minimum: float
    maximum: float = np.inf
    default: float | None = None


class Query(NamedTuple):
    """One shape to search for."""

    features: Features
    """One row."""
    self_row: int = -1
    """The query's own row in the searched collection, which it never matches, or -1."""
    descriptors: Descriptors = MappingProxyType({})
    """A batch of one for each of the metric's `descriptor_types`."""
    label: int | None = None
    """It never matches a row that has this label."""


class QueryBatch(NamedTuple):
    """The fields of several queries, as columns. `descriptors` and `labels` are empty where there are none."""

    features: Features
    self_rows: np.ndarray
    descriptors: Sequence[Descriptors] = ()
    labels: np.ndarray = np.empty(0, np.int32)

    def take_range(self, indices: slice) -> QueryBatch:
        features, self_rows, descriptors, labels = self
        return QueryBatch(features.take(indices), self_rows[indices], descriptors[indices], labels[indices])

    def get_query(self, index: int) -> Query:
        features, [self_row], descriptors, labels = self.take_range(slice(index, index + 1))
        return Query(features, int(self_row), next(iter(descriptors), {}), next(iter(labels), None))


@dataclass(frozen=True)
class Metric(ABC):
    """A distance function, bound to the selected rows of one collection for the duration of one call."""

    name: ClassVar[str]
    descriptor_types: ClassVar[tuple[type[DescriptorColumn], ...]] = ()
    """The descriptors that it requires besides the series. If there are any, shapes and queries must have outlines."""
    declared_parameters: ClassVar[tuple[Parameter, ...]] = ()
    is_true_metric: ClassVar[bool] = False
    """Whether it is symmetric and obeys the triangle inequality. `iter_pairs` must then yield each pair once."""
    task_sizes: ClassVar[tuple[int, int]] = (1, 16)
    """The minimum and maximum number of queries in one task."""

    selection: RowSelection
    invariances: Invariances = field(default_factory=Invariances)
    executor: Executor = field(default_factory=Executor)
    parameters: Mapping[str, Any] = field(default_factory=dict)
    """A value for each of `declared_parameters`, by name."""
    descriptors: Descriptors = field(default_factory=dict)
    """A column for each of `descriptor_types`. It covers the selection's rows, and possibly rows added since."""

    @abstractmethod
    def measure_rows(self, query: Query, rows: np.ndarray, k: int, radius: float) -> np.ndarray:
        """Return the `k` of the int32 `rows` that are nearest to `query` and within `radius`, nearest first."""

    def __post_init__(self) -> None:  # noqa: B027
        """Raise `InvalidInput` if the metric does not support the options."""

    @classmethod
    def needs_images(cls) -> bool:
        return any(issubclass(column_type, ImageDescriptorColumn) for column_type in cls.descriptor_types)

    @property
    def is_exact(self) -> bool:
        """Whether `find_nearest` is guaranteed to equal a full scan."""
        return True

    def get_threshold_range(self, sample_rows: np.ndarray) -> tuple[float, float]:
        """Return the bounds of an automatic motif threshold, for shapes like `sample_rows`.

        They are the distance between two tracings of one figure, and the largest distance between similar shapes.
        """
        return 1e-6, np.inf

    def find_nearest(self, query: Query, k: int, radius: float) -> np.ndarray:
        """Return the `k` selected rows that are nearest to `query` and within `radius`, nearest first."""
        return self.measure_rows(query, self.filter_rows(query, self.selection.ascending_rows), k, radius)

    def find_nearest_batch(
        self, queries: QueryBatch, k: int, radius: float, early_stop_distance: float = -1.0
    ) -> np.ndarray:
        """Return `find_nearest` for each of `queries`, in order, computed on the calling thread.

        An override may end a query's search at its first hit that is nearer than `early_stop_distance`.
        """
        batches = []
        for index in range(len(queries.self_rows)):
            batches.append(self.find_nearest(queries.get_query(index), k, radius))
            batches[-1]["a"] = index
        return concatenate_hits(batches)

    def find_neighbours(
        self, other: Metric, rows: np.ndarray, k: int, radius: float, early_stop_distance: float = -1.0
    ) -> np.ndarray:
        """Return `other.find_nearest_batch` for this collection's `rows`, with those rows in `a`."""
        hits = other.find_nearest_batch(self.get_queries(rows, other), k, radius, early_stop_distance)
        hits["a"] = rows[hits["a"]]
        return hits

    def join_nearest(self, other: Self, rows: np.ndarray, k: int, radius: float) -> np.ndarray:
        """Return `find_neighbours`, computed in parallel: by row, then nearest first."""
        chunks = [rows[indices] for indices in self.executor.split_range(len(rows), *self.task_sizes)]
        hits = collect_hits(
            self.executor.iter_results(lambda chunk: self.find_neighbours(other, chunk, k, radius), chunks)
        )
        return hits.take(np.argsort(hits["a"], kind="stable"))

    def iter_pairs(
        self, other: Self | None, collector: TopKCollector, components: np.ndarray | None = None
    ) -> Iterator[np.ndarray]:
        """Yield batches of pairs that include all under the current upper bound of `collector`.

        With no `other`, both rows are from this collection. An override may omit the pairs that connect no two
        `components`, a union-find array over the rows.
        """

        def find_pairs(indices: slice) -> np.ndarray:
            return self.find_neighbours(other or self, rows[indices], collector.k, collector.get_radius())

        rows = self.selection.rows
        return self.executor.iter_results(find_pairs, self.executor.split_range(len(rows), *self.task_sizes))

    def join_closest(self, other: Self | None, k: int, radius: float) -> np.ndarray:
        """Return the `k` closest pairs within `radius`, nearest first.

        With no `other`, both rows are from this collection, and a pair is returned once, in its closer direction.
        """
        collector = TopKCollector(k if other else min(2 * k, UNLIMITED), radius)
        hits = collector.add_hits(self.iter_pairs(other, collector)).get_sorted_hits()
        if other is None:
            keys = np.minimum(hits["a"], hits["b"]).astype(np.int64) << 32 | np.maximum(hits["a"], hits["b"])
            hits = hits[np.sort(np.unique(keys, return_index=True)[1])]
        return hits[:k]

    def measure_pairs(self, other: Self, hits: np.ndarray, radius: float = np.inf) -> np.ndarray:
        """Fill in `hits` from their `a` and `b`, and return them. A distance beyond `radius` is infinite."""

        def measure_group(indices: np.ndarray) -> None:
            row, other_rows = hits["a"][indices[:1]], hits["b"][indices]
            measured = other.measure_rows(self.get_queries(row, other).get_query(0), other_rows, UNLIMITED, radius)
            measured["a"] = row
            hits[indices[np.searchsorted(other_rows, measured["b"])]] = measured

        hits["distance"], hits["angle"] = np.inf, np.nan
        order = np.lexsort((hits["b"], hits["a"]))
        self.executor.map(measure_group, np.split(order, np.flatnonzero(np.diff(hits["a"][order], prepend=-1)))[1:])
        return hits

    def add_details(self, hits: np.ndarray, get_query: Callable[[int], Query]) -> np.ndarray:
        """Return the final `hits` of a call, with any fields that this metric adds. `get_query` takes a hit's `a`."""
        return hits

    def get_queries(self, rows: np.ndarray, other: Metric) -> QueryBatch:
        """Return this collection's int32 `rows` as queries of `other`."""
        features = self.selection.features
        self_rows = rows if features is other.selection.features else np.full_like(rows, -1)
        descriptors = list(map(self.get_descriptors, rows.tolist())) if self.descriptors else ()
        return QueryBatch(features.take(rows), self_rows, descriptors, self.selection.get_labels(rows))

    def get_descriptors(self, row: int) -> Descriptors:
        return {column_type: column.get_row(row) for column_type, column in self.descriptors.items()}

    def filter_rows(self, query: Query, rows: np.ndarray) -> np.ndarray:
        """Return those of `rows` that `query` may match."""
        rows = self.selection.filter_rows(rows)
        rows = rows if query.label is None else rows[self.selection.labels[rows] != query.label]
        return rows[rows != query.self_row]

    def disable_progress(self) -> Self:
        return replace(self, executor=self.executor.disable_progress())
