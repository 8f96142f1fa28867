"""Models that turn a trace into probabilities of a secret byte."""
