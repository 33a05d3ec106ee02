"""Reading many runs: listings, statistics, reviews and search."""
