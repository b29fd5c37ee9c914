"""Beam search on tensors. Knows nothing of text, files or architectures."""
