"""The defaults that the client and the server share."""

DEFAULT_K = 10
"""The row limit of a query that has neither `k` nor `threshold`."""

DEFAULT_MIN_SCORES = {"copy": 0.8, "signature": 0.97}
"""By image method. Each exceeds the score of every pair of distinct photographs in `benchmarks/signatures.py`."""
