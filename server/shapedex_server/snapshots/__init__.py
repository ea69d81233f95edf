"""Immutable in-memory views of collections, and the engine that publishes a new one at each commit."""
