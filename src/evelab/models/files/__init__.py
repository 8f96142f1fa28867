"""Models and predictions on disk."""
