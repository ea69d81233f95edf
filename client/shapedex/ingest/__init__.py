"""Conversion of files and arrays, with their masks and metadata, to batched add requests."""
