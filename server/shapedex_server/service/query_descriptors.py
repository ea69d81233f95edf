"""The descriptors that a metric needs of its queries."""

from typing import Any

import numpy as np

from shapedex_proto.common.errors import InvalidInput, NotFound
from shapedex_server.metrics.base import Descriptors, FigureImage, ImageDescriptorColumn, Metric
from shapedex_server.service.query_inputs import QueryShapes
from shapedex_server.snapshots.image_descriptors import load_image_descriptors
from shapedex_server.snapshots.shapes import ShapeTable


def compute_query_descriptors(metric: Metric, table: ShapeTable, queries: QueryShapes) -> list[Descriptors]:
    """Return the descriptors of each of `queries` of `table`, or an empty list if `metric` needs none."""
    columns = [
        (
            _compute_image_descriptors
            if issubclass(column_type, ImageDescriptorColumn)
            else _compute_outline_descriptors
        )(metric, column_type, table, queries)
        for column_type in metric.descriptor_types
    ]
    return [dict(zip(metric.descriptor_types, row, strict=True)) for row in zip(*columns, strict=True)]


def _compute_outline_descriptors(
    metric: Metric, column_type: Any, table: ShapeTable, queries: QueryShapes
) -> list[Any]:
    executor = metric.executor.disable_progress()
    column, placeholder_rows = table.get_descriptors(column_type, executor)
    if len(rows := np.intersect1d(queries.self_rows, placeholder_rows)):
        raise NotFound(f"there is no shape {table.ids[rows[0]]}: it was deleted during the call")

    def compute_descriptor(index: int) -> Any:
        outline = queries.outlines[index]
        return column.get_row(int(queries.self_rows[index])) if outline is None else column.compute_batch([outline])

    return executor.map(compute_descriptor, range(len(queries.outlines)))


def _compute_image_descriptors(metric: Metric, column_type: Any, table: ShapeTable, queries: QueryShapes) -> list[Any]:
    column, placeholder_rows = table.get_descriptors(column_type, metric.executor)
    sources = list(zip(queries.images, queries.self_rows.tolist(), strict=True))
    other_ids = np.array([image for image, row in sources if isinstance(image, int) and row < 0], np.int64)
    other_batch, has_no_image = load_image_descriptors(table.store, column_type, other_ids, metric.executor)
    if (
        any(image is None for image in queries.images)
        or has_no_image.any()
        or np.isin(queries.self_rows, placeholder_rows).any()
    ):
        raise InvalidInput(
            f'metric="{metric.name}" needs an image, or a shape traced in one, and a query is only an outline'
        )
    other_rows, descriptors = iter(other_batch), []
    for image, row in sources:
        if isinstance(image, FigureImage):  # Quantised like a stored descriptor.
            descriptors.append(column.decode_batch(column.encode_batch(column.compute_batch([image]))))
            metric.executor.cancellation.raise_if_cancelled()
        else:
            descriptors.append(column.get_row(row) if row >= 0 else next(other_rows)[None])
    return descriptors
