"""Finite games, and learning by playing them repeatedly."""
