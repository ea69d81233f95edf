"""The pixel size of a page that is being added."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from shapedex_proto.common.errors import InvalidInput
from shapedex_proto.common.units import check_length
from shapedex_proto.v1 import service_pb2 as api
from shapedex_server.readers.raster import Raster
from shapedex_server.segmentation.figures import DroppedComponents, SegmentationResult
from shapedex_server.segmentation.scale_bar import contains_box, find_scale_bars
from shapedex_server.store.scales import INVALID_PIXEL_SIZE, get_metadata_pixel_size

NO_SCALE_BAR_NOTE = "no scale bar was found, so the shapes have no size: set it with set_scale"
AMBIGUOUS_SCALE_BAR_NOTE = "several bars could be the scale bar, so the shapes have no size: set it with set_scale"
INVALID_METADATA_NOTE = 'the metadata value pixel_size is not a length such as "0.042 mm", so its shapes have no size'


@dataclass(frozen=True)
class ScaleOptions:
    """The `pixel_size` of every file, or the length of each image's `scale_bar`, in mm."""

    pixel_size: float | None = None
    scale_bar: float | None = None

    def __bool__(self) -> bool:
        return bool(self.pixel_size or self.scale_bar)


def parse_scale_options(request: api.AddRequest) -> ScaleOptions:
    names = [name for name in ("pixel_size", "scale_bar") if request.HasField(name)]
    if len(names) > 1:
        raise InvalidInput("`pixel_size` and `scale_bar` cannot both be set")
    return ScaleOptions(**{name: check_length(getattr(request, name), name) for name in names})


def find_pixel_size(
    raster: Raster, segmentation: SegmentationResult, options: ScaleOptions, notes: list[str]
) -> tuple[float | None, SegmentationResult]:
    """Return the pixel size of `raster` in mm, or None with the cause in `notes`, and the figures without the bar."""
    if not (options.scale_bar and segmentation.figures):
        return options.pixel_size or raster.pixel_size, segmentation
    if len(bars := find_scale_bars(raster, [figure.outline for figure in segmentation.figures])) != 1:
        notes.append(AMBIGUOUS_SCALE_BAR_NOTE if bars else NO_SCALE_BAR_NOTE)
        return None, segmentation
    [bar], figures = bars, []
    for figure in segmentation.figures:
        (left, top), (right, bottom) = figure.outline.min(axis=0), figure.outline.max(axis=0)
        if not contains_box(bar.box, (left, top, right - left, bottom - top)):
            figures.append(figure)
    if len(figures) < len(segmentation.figures):
        dropped = [*segmentation.dropped, DroppedComponents("scale bar", 1, [bar.box])]
        segmentation = replace(segmentation, figures=figures, dropped=dropped)
    return options.scale_bar / bar.length, segmentation


def has_invalid_pixel_size(documents: Iterable[Mapping[str, Any]]) -> bool:
    """Return whether one of the metadata `documents` has a value for `pixel_size` that is not a length."""
    return any(get_metadata_pixel_size(document) == INVALID_PIXEL_SIZE for document in documents)
