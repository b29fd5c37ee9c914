"""Measures of output text. Needs no torch."""
