"""The likelihood of single values: filters, regression and validation."""
