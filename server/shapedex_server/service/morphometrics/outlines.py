"""The handlers that analyse each outline once, and so scale linearly."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from shapedex_proto.common.validation import get_checked_field
from shapedex_proto.v1 import morphometrics_pb2 as messages
from shapedex_server.contours.measurements import measure_outlines
from shapedex_server.morphometrics import fourier, procrustes
from shapedex_server.runtime.blas import limit_blas_threads
from shapedex_server.runtime.execution import Executor
from shapedex_server.service.morphometrics.samples import pack_labels, select_sample
from shapedex_server.snapshots.engine import Engine

DEFAULT_COMPONENT_COUNT, MAX_COMPONENT_COUNT = 2, 200
DEFAULT_HARMONIC_COUNT, MAX_HARMONIC_COUNT = 20, 1000
MAX_COEFFICIENT_COUNT = 100_000_000


def measure_shapes(
    engine: Engine, request: messages.MeasureShapesRequest, executor: Executor
) -> Iterator[messages.MeasureShapesResponse]:
    sample = select_sample(engine, request, executor, include_low_confidence=True)
    hulls = sample.map_outlines(measure_outlines) if len(sample.rows) else measure_outlines([])
    attributes = sample.table.take_attributes(sample.rows)
    (lengths, breadths, perimeters, hole_areas), areas = attributes.extents.T, attributes.measures["area"]
    scales = np.nan_to_num(attributes.pixel_sizes, nan=1)
    columns = {
        "unit": np.where(np.isnan(attributes.pixel_sizes), "px", "mm"),
        "length": lengths * scales,
        "breadth": breadths * scales,
        "perimeter": perimeters * scales,
        "area": areas * scales**2,
        "net_area": (areas - hole_areas) * scales**2,
        "aspect_ratio": lengths / breadths,
        "circularity": 4 * np.pi * areas / perimeters**2,
        "roundness": 4 * areas / (np.pi * lengths**2),
        "solidity": areas / hulls["hull_area"],
        "convexity": hulls["hull_perimeter"] / perimeters,
    }
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    measurements = [messages.Measurement(**dict(zip(columns, row, strict=True))) for row in rows]
    return sample.iter_responses(messages.MeasureShapesResponse, measurements=measurements)


@limit_blas_threads()
def fit_morphospace(
    engine: Engine, request: messages.FitMorphospaceRequest, executor: Executor
) -> Iterator[messages.FitMorphospaceResponse]:
    component_count = get_checked_field(request, "component_count", 1, MAX_COMPONENT_COUNT, DEFAULT_COMPONENT_COUNT)
    sample = select_sample(engine, request, executor)
    sample.require_min_count(
        f"a morphospace with component_count={component_count}", len(sample.rows), component_count + 1
    )
    sample.require_outlines("a morphospace")
    spectra = sample.map_outlines(procrustes.compute_spectra)
    morphospace = procrustes.fit_morphospace(spectra, component_count, _is_mirror_allowed(request), executor)
    return sample.iter_responses(
        messages.FitMorphospaceResponse,
        labels=pack_labels(sample.labels),
        groups=sample.groups,
        scores=morphospace.scores,
        explained_variance_ratios=morphospace.explained_variance_ratio,
        mean_outline=morphospace.mean_outline,
        components=morphospace.components,
    )


@limit_blas_threads()
def compute_mean_shapes(
    engine: Engine, request: messages.ComputeMeanShapesRequest, executor: Executor
) -> Iterator[messages.ComputeMeanShapesResponse]:
    sample = select_sample(engine, request, executor)
    sample = sample.exclude_unlabelled() if request.by else sample
    sample.require_min_count("a mean shape", len(sample.rows), 1, "shape")
    sample.require_outlines("a mean shape")
    groups, spectra = np.maximum(sample.groups, 0), sample.map_outlines(procrustes.compute_spectra)
    outlines = procrustes.compute_mean_shapes(spectra, groups, _is_mirror_allowed(request), executor)
    means = [
        messages.MeanShape(label=label, shape_count=shape_count, outline=outline.ravel().tolist())
        for label, shape_count, outline in zip(
            pack_labels(sample.labels or [None]), np.bincount(groups).tolist(), outlines, strict=True
        )
    ]
    return sample.iter_responses(messages.ComputeMeanShapesResponse, means=means)


def compute_fourier_descriptors(
    engine: Engine, request: messages.ComputeFourierDescriptorsRequest, executor: Executor
) -> Iterator[messages.ComputeFourierDescriptorsResponse]:
    harmonic_count = get_checked_field(request, "harmonic_count", 1, MAX_HARMONIC_COUNT, DEFAULT_HARMONIC_COUNT)
    sample, subject = select_sample(engine, request, executor), "Fourier analysis"
    sample.require_min_count(subject, len(sample.rows), 1, "shape")
    sample.require_outlines(subject)
    coefficient_count, alternative = 4 * harmonic_count * len(sample.rows), "lower harmonic_count, or set where"
    sample.require_max_count(subject, coefficient_count, MAX_COEFFICIENT_COUNT, "coefficients", alternative)
    coefficients = sample.map_outlines(partial(fourier.compute_fourier_descriptors, harmonic_count=harmonic_count))
    if request.align or request.options.mirror:
        coefficients = fourier.align_fourier_descriptors(coefficients, request.options.mirror)
    return sample.iter_responses(messages.ComputeFourierDescriptorsResponse, coefficients=coefficients)


def _is_mirror_allowed(request: messages.FitMorphospaceRequest | messages.ComputeMeanShapesRequest) -> bool:
    return request.options.mirror or not request.options.HasField("mirror")
