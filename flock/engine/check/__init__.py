"""The check: follows every path that the routers allow, before any agent runs."""
