"""The game on traces: a defender places noise, and Eve refits her model in answer."""
