"""Primitives that kernels ``cimport`` and the compiler inlines."""
