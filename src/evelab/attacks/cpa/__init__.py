"""Correlation power analysis, which needs neither the key nor profiling."""
