"""Devices, batching and workers: what runs a search on a list of sentences."""
