"""Kernels of sql/pca."""
