"""OpenAI's routes, so that its clients work."""
