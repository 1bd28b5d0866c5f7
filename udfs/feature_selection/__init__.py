"""Kernels of sql/feature_selection."""
