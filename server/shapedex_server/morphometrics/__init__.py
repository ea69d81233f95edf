"""Statistics of shape: alignment, morphospace, clustering, group tests and classification."""
