"""Writing a request in the form that one model accepts."""
