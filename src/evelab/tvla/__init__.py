"""T-tests between two groups of traces."""
