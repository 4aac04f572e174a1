"""Thin ways in: parse, call the library, show."""
