"""Measuring a model: sweeps, diversity, perplexity and calibration, and gates on their reports."""
