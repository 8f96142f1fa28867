"""The Gaussian likelihood of one value."""
