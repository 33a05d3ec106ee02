"""Flows that write a program, test it and mend it."""
