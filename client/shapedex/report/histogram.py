"""The histogram of nearest-neighbour distances, from which a reader can select a threshold."""

from typing import NamedTuple

import numpy as np

from shapedex.results.shapes import Discords, Matches, Motifs, Pairs
from shapedex_proto.common.errors import NotFound
from shapedex_proto.v1 import types_pb2 as types

_BIN_COUNT = 40
_MIN_SAMPLE_COUNT = 3


class Histogram(NamedTuple):
    """Positions and heights are percentages of the chart."""

    heights: list[float]
    ticks: list[tuple[float, str]]
    caption: str
    marker_position: float | None = None
    marker_label: str = ""
    highlighted_range: tuple[float, float] = (0, 0)  # The distances that the result covers.


def make_histogram(result: Matches | Pairs | Motifs | Discords, mark_last_row: bool) -> Histogram | None:
    """Return the histogram for `result`, or None unless its distances are Euclidean.

    The marker is at the threshold. Without one, it is at the last or best row if `mark_last_row` is set.
    """
    collection, request, other, *_ = result.origin
    ranking, options = getattr(request, "ranking", types.Ranking()), request.options
    if ranking.context or ranking.metric not in (types.METRIC_UNSPECIFIED, types.METRIC_EUCLIDEAN):
        return None
    has_two_filters = other and request.HasField("other_where")
    try:
        distances = collection.neighbour_distances(
            other,
            mirror=options.mirror,
            max_rotation=options.max_rotation if options.HasField("max_rotation") else None,
            where=None if has_two_filters else options.where,
        )
    except NotFound:
        return None
    if len(distances) < _MIN_SAMPLE_COUNT:
        return None
    marker, label = result.threshold, "threshold"
    if marker is None and mark_last_row and len(result):
        marker = result.distances.max() if isinstance(result, Pairs) else result.distances.min()
        label = {Pairs: "last pair", Discords: "last discord"}.get(type(result), "best match")
    marker = marker if marker is not None and np.isfinite(marker) else None

    # Outliers or a very large threshold must not compress the other distances into one bin.
    upper_bound = max(np.quantile(distances, 0.98), min(marker or 0, 2 * distances[-1]), 1e-3) * 1.08
    counts, _ = np.histogram(np.minimum(distances, upper_bound), _BIN_COUNT, (0, upper_bound))
    tick_steps = 10 ** np.floor(np.log10(upper_bound / 5)) * np.array([1, 2, 5, 10])
    tick_values = np.arange(0, 0.96 * upper_bound, tick_steps[np.searchsorted(tick_steps, upper_bound / 5.5)])
    caption_parts = [
        f"The distance from each of {len(distances):,} shapes to its nearest neighbour",
        f" in {other.title}" if other else "",
        ", ignoring the filters" if has_two_filters else "",
        f", ignoring its {result.origin.across}." if result.origin.across else ".",
        " The last bin includes all larger distances." if distances[-1] > upper_bound else "",
        "" if marker is None else f" {np.mean(distances <= marker):.0%} are left of the line.",
    ]
    histogram = Histogram(
        heights=np.round(100 * counts / counts.max(), 1).tolist(),
        ticks=[(round(100 * value / upper_bound, 2), f"{value:g}") for value in tick_values],
        caption="".join(caption_parts),
    )
    if marker is None:
        return histogram
    position = round(min(100 * marker / upper_bound, 100), 2)
    highlighted = {Matches: (0, 0), Discords: (position, 100)}.get(type(result), (0, position))
    return Histogram(*histogram[:3], position, f"{label} {marker:.3g}", highlighted)
