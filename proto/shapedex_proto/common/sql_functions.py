"""The names and RPCs of the table functions, for SQL validation. `shapedex.sql.functions` defines them."""

TABLE_FUNCTION_NAMES = frozenset({
    *("read_shapes", "read_sax_rotations", "read_signatures", "search_shapes", "find_pairs", "join_shapes"),
    *("find_motifs", "find_discords", "search_images", "find_duplicates"),
})  # fmt: skip

TABLE_FUNCTION_METHODS = frozenset({
    *("ListCollections", "ListShapes", "SearchMany", "Pairs", "Join", "Motifs", "Discords"),
    *("SimilarImages", "Duplicates", "Sql"),
})  # fmt: skip
"""The RPCs that the table functions call. A sandbox may call no other."""

TABLE_FUNCTION_PROVIDER = "shapedex.sql_sandbox:register_in_sandbox"
"""Loaded by the sandbox process, which is a client of the server. The server's own process never imports it."""
