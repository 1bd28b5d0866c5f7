"""Draws results with Matplotlib."""
