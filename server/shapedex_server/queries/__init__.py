"""Search, motifs, discords and projection, written against the metric interface."""
