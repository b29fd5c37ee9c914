"""Models on disk: archives, their metadata, the Hugging Face hub and conversion."""
