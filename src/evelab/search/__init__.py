"""Which values leak, where and at what order, and what was not tried."""
