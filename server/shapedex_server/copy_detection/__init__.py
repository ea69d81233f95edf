"""Image descriptors, and the queries that find copies of an image."""
