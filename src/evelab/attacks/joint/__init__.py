"""All bytes of a key at once: belief propagation on the cipher's graph, and what it needs."""
