"""The older names of flock-core 0.4 and of release 0.1, which lead to today's. `table` lists them all."""
