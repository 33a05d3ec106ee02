"""The loop, and the scopes, steps and effects of a run."""
