"""From a firmware file to the line that leaks: an emulator that runs many inputs at once, and tests of what it does."""
