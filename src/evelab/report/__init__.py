"""From a result to a terminal summary, JSON, figures and HTML."""
