"""The elastic metric: a non-rigid alignment of two outlines by dynamic programming over their point descriptors."""
