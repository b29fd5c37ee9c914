"""Making archives: from Hugging Face checkpoints, and from a user's own model."""
