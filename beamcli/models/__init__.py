"""The model contract, the steppers that drive a model, and the built-in architecture."""
