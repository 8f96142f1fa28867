"""Findings and doubts, the test of whether a leak is the key's, and the verdict."""
