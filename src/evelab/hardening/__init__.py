"""The least noise that makes an attack so much longer."""
