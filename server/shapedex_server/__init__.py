"""The shapedex engine and its gRPC server."""
