"""Kernels of sql/empirical_bayes."""
