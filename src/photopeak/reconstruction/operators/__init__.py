"""Projection along lines, and the point spread function."""
