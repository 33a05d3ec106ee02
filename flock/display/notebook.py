"""What a notebook shows of flocks, runs and batches."""

from flock.display.html.progress import following_batch, following_run
from flock.display.html.views import batch_cell, cell

__all__ = ["batch_cell", "cell", "following_batch", "following_run"]
