"""Runs each kind of query once on synthetic shapes, so that kernels are compiled and loaded before the first call.

`python -m shapedex_server.service.warmup` fills the cache of compiled kernels, as for a container image.
"""

import io
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from shapedex_proto.common.columns import pack_outlines, pack_series
from shapedex_proto.v1 import service_pb2 as api
from shapedex_proto.v1 import types_pb2 as types
from shapedex_server.metrics.registry import METRICS
from shapedex_server.runtime.execution import Executor
from shapedex_server.service.handlers import HANDLERS
from shapedex_server.snapshots.engine import Engine

_SHAPE_COUNT = 1100  # too many to scan, so that the forest's kernels run
_IMAGE_SIZE = 240


def warm_kernels(executor: Executor) -> None:
    """Compile and load the kernels, the most used first. Cancelling `executor` ends it between two queries."""
    with (
        tempfile.TemporaryDirectory(prefix="shapedex-") as directory,
        closing(Engine(Path(directory, "warmup.duckdb"))) as engine,
    ):
        for request in _iter_requests():
            executor.cancellation.raise_if_cancelled()
            method = request.DESCRIPTOR.name.removesuffix("Request")
            response = HANDLERS[method](engine, [request] if method == "Add" else request, executor)
            if isinstance(response, Iterator):
                list(response)


def _iter_requests() -> Iterator[Any]:
    angles = np.linspace(0, 2 * np.pi, 64, endpoint=False)
    rng = np.random.default_rng(0)
    radii = 1 + rng.uniform(-0.1, 0.1, (_SHAPE_COUNT, 4)) @ np.cos(np.outer([2, 3, 4, 5], angles) + 1)
    outlines = list(radii[:, :, None] * np.c_[np.cos(angles), np.sin(angles)])
    files = [_draw_image(f"/{index}.png", outlines[index // 2], noise) for index, noise in enumerate([0, 0, 12, 12])]
    shapes: dict[str, Any] = {"collection": "shapes"}
    outline = types.Queries(outlines=pack_outlines(outlines[:1]))
    threshold, projection = {"threshold": 0.02}, {"method": types.METHOD_PROJECTION, "rounds": 2}

    yield from (api.CreateCollectionRequest(collection={"name": name}) for name in ("shapes", "images"))
    yield api.AddRequest(**shapes, outlines=pack_outlines(outlines))
    yield api.SearchRequest(**shapes, query=outline)
    yield api.SearchManyRequest(**shapes, queries=[types.Queries(series=pack_series(radii[:4]))])
    yield api.PairsRequest(**shapes)
    yield api.JoinRequest(**shapes, other="shapes", options=threshold)
    yield api.JoinRequest(**shapes, other="shapes", each=1)
    yield api.MotifsRequest(**shapes)
    yield api.MotifsRequest(**shapes, options=threshold, grouping=types.GROUPING_LINKED)
    yield api.DiscordsRequest(**shapes)
    yield api.AddRequest(collection="images", files=files)
    yield api.SearchRequest(**shapes, query={"file": files[2]})
    for method in types.IMAGE_METHOD_COPY, types.IMAGE_METHOD_SIGNATURE:
        yield api.SimilarImagesRequest(collection="images", query=files[2], options={"method": method})
        yield api.DuplicatesRequest(collection="images", options={"method": method})
    yield api.PairsRequest(**shapes, pairing=projection)
    for name in (name for name, metric in METRICS.items() if not metric.needs_images()):
        yield api.SearchRequest(**shapes, query=outline, ranking={"metric_name": name})
    yield api.SearchRequest(**shapes, query=outline, ranking={"context": True})


def _draw_image(path: str, outline: np.ndarray, noise: int) -> types.File:
    """Draw a figure: a clean silhouette, or with noise a coloured, unevenly lit photograph."""
    image, buffer = Image.new("RGB", (_IMAGE_SIZE, _IMAGE_SIZE), (210, 205, 190)), io.BytesIO()
    ImageDraw.Draw(image).polygon((_IMAGE_SIZE * (0.5 + outline / 4)).ravel().tolist(), (70, 40, 30))
    if noise:
        ImageDraw.Draw(image).ellipse((10, 10, 50, 40), (60, 150, 60))
    offsets = np.random.default_rng(0).integers(0, noise + 1, (_IMAGE_SIZE, _IMAGE_SIZE, 3), np.uint8)
    offsets += np.linspace(0, 2 * noise, _IMAGE_SIZE, dtype=np.uint8)[:, None]
    Image.fromarray(np.asarray(image) + offsets).save(buffer, "PNG")
    return types.File(path=path, content=buffer.getvalue())


if __name__ == "__main__":
    warm_kernels(Executor())
