"""Code that the client and the server share, other than the generated stubs."""
