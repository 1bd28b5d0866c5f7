"""Kernels of sql/features."""
