"""The few operations that decide a Transformer's speed, for a CPU and for a GPU."""
