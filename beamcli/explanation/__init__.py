"""Showing one search step by step, and why it did not give another text."""
