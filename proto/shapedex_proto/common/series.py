"""The inverse of series normalization, which the client's exports and the server's readers and store all need."""

import math
from typing import Literal

import numpy as np

Normalization = Literal["mean", "zscore"]


def denormalize_series(series: np.ndarray, normalization: str | None, mean_radius: float | None) -> np.ndarray:
    """Return float64 values that normalize to `series` again.

    Args:
        series: `(length,)` normalized values.
        normalization: `"mean"` converts `series` back to radii. Any other value leaves it unchanged.
        mean_radius: The mean of the original radii. None, NaN and 0 are replaced by 1.
    """
    values = np.asarray(series, np.float64)
    if normalization != "mean":
        return values
    return (values + 1) * (mean_radius if mean_radius and not math.isnan(mean_radius) else 1.0)
