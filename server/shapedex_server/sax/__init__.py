"""SAX words, MINDIST and random projection."""
