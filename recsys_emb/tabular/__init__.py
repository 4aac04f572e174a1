"""Vectors for the categorical columns of a table, and predictions from them."""
