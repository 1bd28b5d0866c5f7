"""Kernels of sql/posteriors."""
