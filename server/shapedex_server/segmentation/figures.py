"""The result of segmentation. Boxes are `(x, y, width, height)` in the image's pixels."""

from dataclasses import dataclass

import numpy as np

from shapedex_proto.common.errors import LimitExceeded
from shapedex_server.runtime.geometry import Box

MAX_FIGURES = 10_000
"""A page with more figures than this is rejected."""

MAX_DROPPED_BOXES = 200
"""The maximum number of boxes listed for each drop reason. The count is not limited."""

LOW_CONFIDENCE_THRESHOLD = 0.5


@dataclass(frozen=True)
class Figure:
    """One closed outline."""

    outline: np.ndarray
    """`(m, 2)` float64 `x, y`, y down, with pixel (0, 0) covering [0, 1] × [0, 1]. The first point is not repeated."""

    holes: int

    touches_border: bool
    """Whether the outline touches the border of the image, or of the region."""

    confidence: float = 1.0
    """The probability that a person would accept the outline as one whole specimen."""

    review_reason: str | None = None
    """The main cause of a `confidence` under LOW_CONFIDENCE_THRESHOLD; otherwise None."""

    method: str = "mask"
    """The source of the outline: "mask", "alpha", "silhouette", "threshold", "examples" or "model"."""

    hole_area: float = 0.0
    """The total area of the holes, in square pixels."""


@dataclass(frozen=True)
class DroppedComponents:
    """The components of a page that were dropped for one reason."""

    reason: str
    count: int
    boxes: list[Box]


@dataclass(frozen=True)
class SegmentationResult:
    """A page's figures, in reading order, and its dropped components."""

    figures: list[Figure]
    dropped: list[DroppedComponents]

    @property
    def is_low_confidence(self) -> bool:
        """Whether any figure is low-confidence, or the page has no uniform background to segment against."""
        return any(figure.confidence < LOW_CONFIDENCE_THRESHOLD for figure in self.figures) or any(
            group.reason == "no plain ground" for group in self.dropped
        )


def check_figure_count(figure_count: int) -> None:
    """Raise `LimitExceeded` if `figure_count` exceeds MAX_FIGURES."""
    if figure_count > MAX_FIGURES:
        raise LimitExceeded(
            f"the page has {figure_count:,} figures and the limit is {MAX_FIGURES:,}: set `min_size` or `region`"
        )
