"""The compiled loops behind the accumulators."""
