"""The commands. Each imports torch only once it needs a model, so `--help` is quick."""
