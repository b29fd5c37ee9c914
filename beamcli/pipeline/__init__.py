"""Items in, results out, in order. Everything here works on text and needs no torch."""
