"""Kernels of sql/regression."""
