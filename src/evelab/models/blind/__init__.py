"""Learning shares and a loop's order where they were not recorded."""
