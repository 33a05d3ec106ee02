"""Recording runs, and the sessions, cached steps, batches and values that outlast them."""
