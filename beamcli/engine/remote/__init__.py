"""Engines on several devices or machines: each worker is a process with a whole model."""
