"""Templates of the values that hang on more than one key byte."""
