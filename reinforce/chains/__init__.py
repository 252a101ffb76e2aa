"""Markov chains: simulation, exact analysis and updates."""
