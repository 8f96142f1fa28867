"""Fitting models on what leaks, and attacking with them."""
