"""The gRPC server: authentication, admission, health and metrics."""
