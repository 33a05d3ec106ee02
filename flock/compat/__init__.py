"""Older import paths and options, which lead to today's."""
