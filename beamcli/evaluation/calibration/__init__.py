"""`calibrate`: a model's length predictor and defaults, fitted to parallel text."""
