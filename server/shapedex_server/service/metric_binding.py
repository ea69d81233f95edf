"""Binding the metric that a request names to the selected shapes of a collection."""

import numpy as np

from shapedex_proto.common.errors import InvalidInput
from shapedex_server.distances.exact import ANY_ROTATION
from shapedex_server.distributed.metric import DistributedEuclideanMetric
from shapedex_server.forest.hits import UNLIMITED
from shapedex_server.metrics.base import ImageDescriptorColumn, Metric
from shapedex_server.metrics.euclidean import EuclideanMetric
from shapedex_server.queries.reranking import NeighbourGraph, Reranker
from shapedex_server.runtime.execution import Executor
from shapedex_server.service.filters import SelectedShapes
from shapedex_server.service.options import QueryOptions
from shapedex_server.snapshots.shapes import ShapeTable


def bind_metric(shapes: SelectedShapes, options: QueryOptions, executor: Executor) -> Metric:
    """Return the metric of `options` over `shapes`, computing any descriptors that they lack."""
    if option := get_outline_option(options):
        _check_outlines(shapes, option)
    for column_type in options.metric_type.descriptor_types:
        if issubclass(column_type, ImageDescriptorColumn):
            _check_images(shapes, shapes.table.get_descriptors(column_type, executor)[1], options.metric_type.name)
    return _create_metric(shapes, options, dict(options.metric_parameters), executor)


def create_reranker(table: ShapeTable, options: QueryOptions, executor: Executor) -> Reranker | None:
    """Return the reranker if `options.context` is set. Its graph covers all of `table`, regardless of `where`."""
    if not options.context:
        return None
    parameters = {**options.metric_parameters, "shortlist": None}
    key = ("graph", options.metric_type, options.invariances, *parameters.items())
    graph = table.get_or_compute(key, lambda: NeighbourGraph(table.selection.row_count))
    return Reranker(graph, _create_metric(SelectedShapes(table, table.selection), options, parameters, executor))


def check_shortlist(options: QueryOptions, k: int) -> None:
    """Raise `InvalidInput` if the shortlist of `options` is shorter than `k`."""
    if (size := options.metric_parameters.get("shortlist")) and size < k < UNLIMITED:
        raise InvalidInput(f"shortlist must be at least k, got shortlist={size} and k={k}")


def get_outline_option(options: QueryOptions) -> str | None:
    """Return the option, in Python syntax, that requires outlines, or None."""
    if options.invariances.max_rotation < ANY_ROTATION:
        return "max_rotation"
    return f'metric="{options.metric_type.name}"' if options.metric_type.descriptor_types else None


def _create_metric(shapes: SelectedShapes, options: QueryOptions, parameters: dict, executor: Executor) -> Metric:
    (table, selection), metric_type, descriptors = shapes, options.metric_type, {}
    for column_type in metric_type.descriptor_types:
        descriptors[column_type], placeholder_rows = table.get_descriptors(column_type, executor)
        if len(selection.filter_rows(placeholder_rows)):
            selection = selection.intersect_mask(~table.make_mask(table.ids[placeholder_rows]))
    if executor.cluster and metric_type is EuclideanMetric:
        metric_type = DistributedEuclideanMetric
    return metric_type(selection, options.invariances, executor, parameters, descriptors)


def _check_images(shapes: SelectedShapes, placeholder_rows: np.ndarray, metric_name: str) -> None:
    table, selection = shapes
    if len(rows := selection.filter_rows(placeholder_rows)):
        [name] = table.take_attributes(rows[:1]).names
        raise InvalidInput(
            f'metric="{metric_name}" needs images, and {name!r} in {table.settings.name!r} has only an outline; '
            'where="image_id IN (SELECT id FROM images WHERE width > 0)" excludes such shapes'
        )


def _check_outlines(shapes: SelectedShapes, option: str) -> None:
    table, selection = shapes
    rows = table.get_or_compute("bare series", lambda: np.flatnonzero(np.isnan(table.areas)))
    if len(rows := selection.filter_rows(rows)):
        [name] = table.take_attributes(rows[:1]).names
        raise InvalidInput(
            f"{option} needs outlines, and {name!r} in {table.settings.name!r} is a bare "
            'series, with no angle or outline; where="area IS NOT NULL" excludes such shapes'
        )
