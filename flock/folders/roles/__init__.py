"""The agents of a folder flow: an orchestrator, a planner, workers and reducers."""
