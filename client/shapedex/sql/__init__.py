"""The index as DuckDB table functions, for the user's connection and for the sandbox that runs `db.sql`."""
