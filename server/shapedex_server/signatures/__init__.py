"""The pulse signature and the tree search of J. M. Kinser, "Image Signatures: Ontology and Classification"."""
