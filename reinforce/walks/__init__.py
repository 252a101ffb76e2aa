"""Walks on graphs whose past steers their next step."""
