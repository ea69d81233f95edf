"""Shapes with arbitrary attributes, as the batches that an export is written from."""

import json
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np

from shapedex.export import ExportedBatch
from shapedex.shape import ShapeTable
from shapedex_proto.common.columns import MEASURES, pack_ids
from shapedex_proto.common.ragged_arrays import RaggedArray, ShapeDataColumns
from shapedex_proto.v1 import types_pb2 as types


@dataclass
class ExportedShape:
    id: int
    name: str
    image: str | None
    page: int | None
    holes: int
    metadata: dict
    outline: np.ndarray | None
    series: np.ndarray
    radius: float
    normalize: str
    sax_word: str
    sax_shift: int
    extras: dict = field(default_factory=dict)


def make_batches(shapes):
    """Yield a batch for each `ExportedShape` of `shapes`."""
    for shape in shapes:
        measures = np.zeros(1, MEASURES)
        measures[["radius", "page", "holes", "sax_shift"]] = shape.radius, shape.page or 0, shape.holes, shape.sax_shift
        attributes = types.Shapes(
            ids=pack_ids([shape.id]),
            measures=measures.tobytes(),
            names=shape.name,
            images=shape.image,
            metadata=json.dumps(shape.metadata),
            words=shape.sax_word,
            confidences=np.float64(shape.extras.get("confidence", 1)).tobytes(),
            pixel_sizes=np.float64(shape.extras.get("pixel_size", np.nan)).tobytes(),
            review_reasons=shape.extras.get("review_reason"),
            external_ids=shape.extras.get("external_id"),
        )
        points = np.empty((0, 2)) if shape.outline is None else np.array(shape.outline, "f8")
        arrays = (RaggedArray.from_sizes(values, [len(values)]) for values in (shape.series, points))
        table = ShapeTable(SimpleNamespace(session=""), [attributes])
        yield ExportedBatch(table, ShapeDataColumns(table.ids, *arrays), shape.normalize)
