"""The interpreter. It knows a dozen operations on words, and no processor."""
