"""Getting a request through: pacing, retries, and what a failure means."""
