"""What the client and the server share: the wire format, array packing and the errors."""
