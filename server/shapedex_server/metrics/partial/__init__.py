"""Partial matching: the longest contour segment that two outlines share."""
