"""Kernels of sql/naive_bayes."""
