"""Recipes, players and training, and the ciphers that come of them."""
