"""Urns: colours are drawn, and what is drawn decides what is added."""
