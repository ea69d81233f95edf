"""Scalar fields and masks to sub-pixel contours, connected components and normalized series."""
