"""What a model's predictions say of the key."""
