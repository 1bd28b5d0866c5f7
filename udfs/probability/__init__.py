"""Kernels of sql/probability."""
