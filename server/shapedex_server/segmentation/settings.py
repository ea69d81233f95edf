"""The options of segmentation."""

from dataclasses import dataclass
from typing import Literal

from shapedex_server.runtime.geometry import Box


@dataclass(frozen=True)
class TracingSettings:
    """How images are segmented into figures, and how outline files are read."""

    objects: Literal["all", "one", "none"] = "all"
    """Whether to return every figure, only the main subject, or none."""
    region: Box | None = None
    """The `(x, y, width, height)` to segment. None is the whole image."""
    min_size: float | None = None
    """The minimum length, in pixels, of the longer side of a figure's bounding box. None derives it from the page."""
    y_axis: Literal["up", "down"] | None = None
    """The direction of y in outline files that do not state it."""
    example_weights: tuple[float, ...] = ()
    """The result of `fit_example_weights`. If it is not empty, images without a mask are segmented by example."""
    has_branched_examples: bool = False
    """The result of `is_branched` for the same examples."""
    example_digest: str = ""
    """Identifies the examples and the model that both were computed from."""
