"""The model contract, archives, the built-in architecture and checkpoint conversion."""
