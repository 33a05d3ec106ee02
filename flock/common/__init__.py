"""Helpers that every layer and any other package may use: values, types, threads, SQLite files and masked keys."""
