"""Many runs of one flock: rows in, outcomes out, and data frames at both ends."""
