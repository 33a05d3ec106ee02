"""Plumbing that every layer uses: threads, logging, plug-ins, optional extras and the masking of keys."""
