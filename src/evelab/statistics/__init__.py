"""Accumulators of moments, and the SNR, t-tests and correlations that follow from them."""
