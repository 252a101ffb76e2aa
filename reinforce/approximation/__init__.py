"""Stochastic approximation: the roots of a function that is seen only through noise."""
