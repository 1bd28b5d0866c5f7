"""Kernels of sql/distributions."""
