"""`sweep-beam`: one input decoded under a grid of settings, and what that shows."""
