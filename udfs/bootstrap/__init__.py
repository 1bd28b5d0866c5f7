"""Kernels of sql/bootstrap."""
