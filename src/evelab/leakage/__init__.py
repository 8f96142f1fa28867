"""Streaming moments, and the SNR, t-tests and CPA that follow from them."""
