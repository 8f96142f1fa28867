"""From a capture to traces that can be tested: cleaning, checks, alignment and the split."""
