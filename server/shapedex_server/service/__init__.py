"""One thin handler for each RPC. Handlers parse the request, call the layers below, and pack the response."""
