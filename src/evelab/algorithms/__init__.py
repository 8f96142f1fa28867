"""A cipher's intermediate values, its subkeys, and the key that they give."""
