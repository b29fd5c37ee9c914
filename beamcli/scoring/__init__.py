"""The work of `score` around the model: reading its inputs, and summing up."""
