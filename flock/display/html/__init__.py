"""Flocks, runs and batches as HTML that needs no script and no network. Notebooks, pages and the viewer share it."""
