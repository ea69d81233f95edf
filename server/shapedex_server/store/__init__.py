"""The DuckDB file: schema, reads, writes and validated user SQL."""
