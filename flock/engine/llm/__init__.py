"""Asking a model: prompts, typed replies, the tool loop and a chat's history."""
