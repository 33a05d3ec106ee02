"""Flocks and runs, drawn for people."""
