"""Segmentation of rasters into figures."""
