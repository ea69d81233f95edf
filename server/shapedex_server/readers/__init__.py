"""Decoding of file content into rasters, outlines or series, within stated limits."""
