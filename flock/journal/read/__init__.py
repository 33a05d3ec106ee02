"""Reading one run back: its log, whether it can resume, and replaying it."""
