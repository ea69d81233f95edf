"""The results of the analyses of labelled groups: tests between them, and classification."""

import os
from collections import Counter
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from shapedex.files import escape_path
from shapedex.formatting import format_count, format_list
from shapedex.results.analysis import Analysis, AnalysisResponse, Label, to_label_column
from shapedex.results.base import Column, ListResult, MetadataKeys, QueryContext
from shapedex.results.shapes import Match, Matches
from shapedex.shape import Shape

_MAX_DISPLAYED_LABELS = 10


class GroupTest(NamedTuple):
    """A PERMANOVA of the groups `a` and `b`, or of all groups if both are None."""

    a: Label | None
    b: Label | None
    f_statistic: float
    r_squared: float
    p_value: float
    adjusted_p_value: float
    """For a pair, the Benjamini-Hochberg adjustment over all pairs."""


class Prediction(NamedTuple):
    """A label and its probability, given that the query belongs to one of the known groups."""

    label: Label
    probability: float
    nearest: Match
    """The nearest training shape with this label."""


class GroupComparison(Analysis[GroupTest], ListResult[GroupTest]):
    """Whether groups differ in shape. The first row tests all groups, and each other row tests a pair."""

    def __init__(self, response: AnalysisResponse, origin: QueryContext) -> None:
        super().__init__(response, origin)
        self.labels: list[Label] = response.get_labels()
        self._rows = [
            GroupTest._make(
                [*([self.labels[group] for group in test.groups] or [None, None])]
                + [getattr(test, name) for name in GroupTest._fields[2:]]
            )
            for test in response.get_messages("tests")
        ]
        overall, *self.pairwise = self._rows
        self.f_statistic, self.r_squared, self.p_value = overall.f_statistic, overall.r_squared, overall.p_value
        self.confusion_matrix = response.get_array("confusion_matrix", np.int64).reshape(len(self.labels), -1)
        """Cross-validated counts, with a row for each true label and a column for each predicted one."""
        self.accuracy = float(self.confusion_matrix.trace() / self.confusion_matrix.sum())
        self.chance_accuracy = float(self.confusion_matrix.sum(axis=1).max() / self.confusion_matrix.sum())
        """The accuracy of always predicting the largest group."""

    @property
    def summary(self) -> str:
        group_count, shape_count = len(self.labels), self.confusion_matrix.sum()
        return (
            f"{group_count:,} groups, {shape_count:,} shapes; PERMANOVA "
            f"F({group_count - 1}, {shape_count - group_count}) = {self.f_statistic:.2f}, R² = {self.r_squared:.3f}, "
            f"p = {self.p_value:.3g} ({self.origin.request.permutation_count:,} permutations); "
            f"cross-validated accuracy {self.accuracy:.1%}, chance {self.chance_accuracy:.1%}"
        )

    @property
    def notes(self) -> list[str]:
        return super().notes + ([] if self.pairwise else ["There are too many groups to test each pair."])

    def columns(self, keys: MetadataKeys = None) -> dict[str, Column]:
        a, b, *statistics = zip(*self._rows, strict=True)
        columns = [to_label_column(list(a)), to_label_column(list(b)), *map(np.array, statistics)]
        return dict(zip(GroupTest._fields, columns, strict=True))

    def get_display_columns(self) -> dict[str, Column]:
        columns = self.columns()
        return columns | {"a": ["all groups", *columns["a"][1:]]}


class Classification(Analysis[Prediction]):
    """The labels of one query, most probable first."""

    def __init__(
        self,
        response: AnalysisResponse,
        matches: Matches,
        labels: np.ndarray,
        probabilities: np.ndarray,
        is_novel: bool,
    ) -> None:
        super().__init__(response, matches.origin)
        self._matches, self._labels, self.probabilities = matches, labels, probabilities
        self.is_novel = is_novel
        """Whether the query is an outlier of every known group, in which case no label may be correct."""

    @property
    def summary(self) -> str:
        novelty = ", but unlike every known group" if self.is_novel else ""
        return f"{self[0].label}, with probability {self[0].probability:.3f}{novelty}"

    @property
    def notes(self) -> list[str]:
        note = "The query is unlike every known group, so the probabilities only compare the known labels."
        return super().notes + ([note] if self.is_novel else [])

    def __len__(self) -> int:
        return len(self._labels)

    def _get_rows(self, start: int, stop: int) -> list[Prediction]:
        columns = self._labels[start:stop], self.probabilities[start:stop].tolist(), self._matches[start:stop]
        return list(map(Prediction, *columns, strict=True))

    def columns(self, keys: MetadataKeys = None) -> dict[str, Column]:
        return _build_prediction_columns([(self, prediction) for prediction in self])

    def get_display_columns(self) -> dict[str, Column]:
        return {name: column[:_MAX_DISPLAYED_LABELS] for name, column in self.columns().items() if name != "is_novel"}


class Classifications(Analysis[Classification], ListResult[Classification]):
    """The classification of each query. The table has a row for each query and label."""

    def __init__(self, response: AnalysisResponse, origin: QueryContext, rows: list[Classification]) -> None:
        super().__init__(response, origin)
        self._rows = rows

    def count_labels(self) -> Counter[Label]:
        """Return the number of queries for which each label is the most probable."""
        return Counter(classification[0].label for classification in self)

    @property
    def summary(self) -> str:
        parts = [f"{label} ({count:,})" for label, count in self.count_labels().most_common()]
        return format_count(len(self), "query", "queries") + (f": {format_list(parts)}" if parts else "")

    @property
    def notes(self) -> list[str]:
        count = sum(classification.is_novel for classification in self)
        note = f"Unlike every known group: {format_count(count, 'query', 'queries')}."
        return super().notes + ([note] if count else [])

    def columns(self, keys: MetadataKeys = None) -> dict[str, Column]:
        return self._build_columns(None)

    def get_display_columns(self) -> dict[str, Column]:
        return self._build_columns(1)

    def _build_columns(self, max_label_count: int | None) -> dict[str, Column]:
        predictions = [(result, prediction) for result in self for prediction in result[:max_label_count]]
        indices = np.repeat(np.arange(len(self)), [len(result.probabilities[:max_label_count]) for result in self])
        names = [_get_query_name(result.origin.query) for result, _ in predictions]
        return {"query": indices, "query_name": names, **_build_prediction_columns(predictions)}


def unpack_classifications(response: AnalysisResponse, origin: QueryContext, queries: Any) -> list[Classification]:
    """Return the classification of each query in `response`. `queries` are those that were sent, and any later ones."""
    labels = np.array(response.get_labels(), object)[response.get_array("groups", np.int64)]
    probabilities, novelty_flags = response.get_array("probabilities"), response.get_array("novel", np.bool_).tolist()
    offsets = np.searchsorted(response.query_response["a"], np.arange(len(novelty_flags) + 1)).tolist()
    return [
        Classification(
            response,
            Matches(response.query_response, origin._replace(query=query), start, stop),
            labels[start:stop],
            probabilities[start:stop],
            is_novel,
        )
        for query, is_novel, (start, stop) in zip(queries, novelty_flags, pairwise(offsets), strict=False)
    ]


def _build_prediction_columns(rows: list[tuple[Classification, Prediction]]) -> dict[str, Column]:
    return {
        "label": to_label_column([prediction.label for _, prediction in rows]),
        "probability": np.array([prediction.probability for _, prediction in rows], np.float64),
        "is_novel": [classification.is_novel for classification, _ in rows],
        "nearest_id": np.array([prediction.nearest.shape.id for _, prediction in rows], np.int64),
        "nearest_name": [prediction.nearest.shape.name for _, prediction in rows],
        "distance": np.array([prediction.nearest.distance for _, prediction in rows], np.float64),
    }


def _get_query_name(query: Any) -> str | None:
    if isinstance(query, Shape):
        return query.name
    return escape_path(Path(Path(query).name)) if isinstance(query, str | os.PathLike) else None
