"""The threshold forest: build, search and join."""
