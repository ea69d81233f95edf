"""The handler that classifies shapes, and the cross-validation of the same classifier."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from shapedex_proto.common.errors import InvalidInput
from shapedex_proto.common.validation import get_checked_field
from shapedex_proto.v1 import morphometrics_pb2 as messages
from shapedex_server.distances.exact import ANY_ROTATION
from shapedex_server.metrics.appearance.descriptors import AppearanceColumn
from shapedex_server.metrics.appearance.metric import AppearanceMetric
from shapedex_server.metrics.base import Metric, QueryBatch
from shapedex_server.metrics.euclidean import EuclideanMetric
from shapedex_server.models.loading import is_vision_installed
from shapedex_server.morphometrics.classification import (
    NEIGHBOUR_COUNT,
    Queries,
    TrainingSet,
    assign_folds,
    classify_queries,
    prepare_training_set,
)
from shapedex_server.morphometrics.features import compute_outline_features
from shapedex_server.runtime.blas import limit_blas_threads
from shapedex_server.runtime.execution import Executor
from shapedex_server.service.metric_binding import get_outline_option
from shapedex_server.service.morphometrics.samples import Sample, pack_labels, select_sample, to_match_columns
from shapedex_server.service.options import QueryOptions, parse_query_options
from shapedex_server.service.query_descriptors import compute_query_descriptors
from shapedex_server.service.query_inputs import QueryShapes, parse_queries
from shapedex_server.snapshots.engine import Engine
from shapedex_server.store.descriptors import count_descriptors

MAX_GROUP_COUNT = 1000
MAX_PREDICTION_COUNT = 20_000_000

_IDENTITY_RADIUS = 1e-6  # The Euclidean distance within which a query is a stored shape, up to float32 rounding.
_QUERIES_PER_TASK = 16, 256


@limit_blas_threads()
def classify_shapes(
    engine: Engine, request: messages.ClassifyShapesRequest, executor: Executor
) -> Iterator[messages.ClassifyShapesResponse]:
    if not request.by or request.ranking.context:
        raise InvalidInput("classification needs `by`, the column or metadata key with the labels, and no `context`")
    if not (request.ranking.metric or request.ranking.metric_name):
        request.ranking.metric_name = "elastic"
    options, sample = parse_query_options(request), select_sample(engine, request, executor).exclude_unlabelled()
    sample.require_min_count("classification", len(sample.labels), 2, f"labels for {request.by!r}")
    largest_group_size = int(np.bincount(sample.groups).max())
    sample.require_min_count("calibration", largest_group_size, 2, f"shapes with one label for {request.by!r}")
    sample.require_max_count("classification", len(sample.labels), MAX_GROUP_COUNT, "labels", "select some with where")
    k = min(get_checked_field(request.options, "k", 1, default=MAX_GROUP_COUNT), len(sample.labels))
    shapes = parse_queries(engine.store, sample.table, request.queries, executor)
    sample.require_min_count("classification", len(shapes.radii), 1, "query")
    sample.require_max_count("classification", k * len(shapes.radii), MAX_PREDICTION_COUNT, "result rows", "set k")
    has_outlines = bool(shapes.features.pose.any(axis=1).all())
    if (option := get_outline_option(options)) and not has_outlines:
        raise InvalidInput(f'{option} needs an image or an outline as the query; a series needs metric="euclidean"')

    metrics = _bind_metrics(sample, options, include_appearance=_can_compare_appearance(engine, sample, shapes))
    training_set = _get_training_set(sample, metrics, request.seed, has_outlines)
    shapes = _identify_stored_shapes(shapes, metrics[0])
    features = _compute_query_features(sample, training_set, shapes)
    batches = [
        QueryBatch(shapes.features, shapes.self_rows, compute_query_descriptors(metric, sample.table, shapes))
        for metric in metrics
    ]
    folds = assign_folds(sample.rows, shapes.self_rows, request.seed)
    hits, groups, probabilities, is_novel = classify_queries(
        metrics, training_set, sample.groups, Queries(batches, features), k, folds
    )
    rows, indices = np.unique(hits["b"], return_inverse=True)
    scales = sample.table.radii[hits["b"]] / shapes.radii[hits["a"]]
    return sample.iter_responses(
        messages.ClassifyShapesResponse,
        rows,
        labels=pack_labels(sample.labels),
        groups=groups,
        probabilities=probabilities,
        novel=is_novel,
        matches=to_match_columns(hits, hits["a"], indices, scales),
    )


def cross_validate_groups(sample: Sample, options: QueryOptions, seed: int) -> np.ndarray:
    """Return the confusion matrix of a stratified cross-validation: a row for each true group of `sample`."""
    metrics, group_count = _bind_metrics(sample, options), len(sample.labels)
    training_set = _get_training_set(sample, metrics, seed, has_outline_queries=True)
    queries = Queries([metric.get_queries(sample.rows, metric) for metric in metrics], training_set.features)
    folds = assign_folds(sample.rows, sample.rows, seed, strata=sample.groups)
    predicted = classify_queries(metrics, training_set, sample.groups, queries, 1, folds).labels
    return np.bincount(sample.groups * group_count + predicted, minlength=group_count**2).reshape(group_count, -1)


def _bind_metrics(sample: Sample, options: QueryOptions, include_appearance: bool = False) -> list[Metric]:
    parameters = dict(options.metric_parameters)
    if "shortlist" in parameters:  # The default grows with k, and every candidate is a useful neighbour here.
        parameters["shortlist"] = parameters["shortlist"] or NEIGHBOUR_COUNT
    metrics = [sample.bind_metric(replace(options, metric_parameters=parameters))]
    if (
        include_appearance
        and not options.metric_type.needs_images()
        and options.invariances.max_rotation >= ANY_ROTATION
    ):
        metrics.append(sample.bind_metric(replace(options, metric_type=AppearanceMetric, metric_parameters={})))
    return metrics


def _can_compare_appearance(engine: Engine, sample: Sample, queries: QueryShapes) -> bool:
    """Return whether every query has an image, and every training shape a stored appearance descriptor."""
    if any(image is None for image in queries.images):
        return False
    query_ids = np.array([image for image in queries.images if isinstance(image, int)], np.int64)
    name, ids = AppearanceColumn.get_storage_name(), np.union1d(sample.table.ids[sample.rows], query_ids)
    with engine.store.open_cursor() as cursor:
        return count_descriptors(cursor, name, ids) == len(ids) and is_vision_installed()


def _get_training_set(sample: Sample, metrics: list[Metric], seed: int, has_outline_queries: bool) -> TrainingSet:
    """Return the training set for `sample`, which is cached until the collection changes."""
    uses_features = has_outline_queries and not sample.is_series.any()

    def build_training_set() -> TrainingSet:
        features = sample.map_outlines(compute_outline_features) if uses_features else np.empty((len(sample.rows), 0))
        return prepare_training_set(metrics, features, seed)

    settings = tuple((metric.name, metric.invariances, *metric.parameters.items()) for metric in metrics)
    key = "training set", hashlib.sha256(sample.rows).digest(), settings, seed, uses_features
    return sample.table.get_or_compute(key, build_training_set)


def _identify_stored_shapes(shapes: QueryShapes, metric: Metric) -> QueryShapes:
    """Set the `self_row` of each query that is identical to a training shape, to exclude that shape."""
    indices, self_rows = np.flatnonzero(shapes.self_rows < 0), shapes.self_rows.copy()
    euclidean = EuclideanMetric(metric.selection, executor=metric.executor)
    hits = euclidean.find_nearest_batch(
        QueryBatch(shapes.features.take(indices), self_rows[indices]), 1, _IDENTITY_RADIUS
    )
    self_rows[indices[hits["a"]]] = hits["b"]
    return shapes._replace(self_rows=self_rows)


def _compute_query_features(sample: Sample, training_set: TrainingSet, shapes: QueryShapes) -> np.ndarray:
    features = np.empty((len(shapes.self_rows), training_set.features.shape[1]), np.float32)
    if not features.size:
        return features
    is_training = np.isin(shapes.self_rows, sample.rows)
    features[is_training] = training_set.features[sample.rows.searchsorted(shapes.self_rows[is_training])]
    is_stored = np.array([outline is None for outline in shapes.outlines])
    if len(indices := np.flatnonzero(is_stored & ~is_training)):
        features[indices] = sample.map_outlines(compute_outline_features, shapes.self_rows[indices])
    indices = np.flatnonzero(~is_stored & ~is_training)

    def compute_range(part: slice) -> None:
        features[indices[part]] = compute_outline_features(
            [np.asarray(shapes.outlines[index]) for index in indices[part]]
        )

    sample.executor.map(
        compute_range, sample.executor.split_range(len(indices), *_QUERIES_PER_TASK), "computing features"
    )
    return features
