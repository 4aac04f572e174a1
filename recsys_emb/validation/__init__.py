"""Holding rows out, and scoring lists against them."""
