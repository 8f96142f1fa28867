"""From predictions to ranks, information and significance."""
