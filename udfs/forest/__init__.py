"""Kernels of sql/forest."""
