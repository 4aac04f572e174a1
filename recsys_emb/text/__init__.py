"""Word vectors and text classification, on the same core as recommendation."""
