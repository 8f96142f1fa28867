"""Deep networks: their layers, published architectures, training, and import from Keras."""
