"""The rotation-invariant distance and its lower bounds."""
