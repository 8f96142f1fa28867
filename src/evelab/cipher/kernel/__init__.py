"""The game's compiled forward and backward passes."""
