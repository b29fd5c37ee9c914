"""Token ids in, hypotheses out: devices, batches and the threads that run them."""
