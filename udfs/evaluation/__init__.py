"""Kernels of sql/evaluation."""
