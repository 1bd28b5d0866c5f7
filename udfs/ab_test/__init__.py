"""Kernels of sql/ab_test."""
