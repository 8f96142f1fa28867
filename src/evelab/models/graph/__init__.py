"""Finding the shares under recorded masks, and how they combine."""
