"""Rotation-invariant dynamic time warping."""
