"""The floor of every p-value."""

SMALLEST_P = 1e-300
"""Well above where a float underflows, so that a p-value's logarithm is finite and it can still be corrected."""
