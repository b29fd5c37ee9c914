"""Whole files through a decoder: formats, warnings, shards and resuming."""
