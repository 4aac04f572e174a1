"""Top-k recommendation."""
