"""Synthetic plates for `shapedex demo`, and its output directory."""
