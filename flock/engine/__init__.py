"""Agents, routers, the context and the one loop that advances them. Imports no other part of Flock."""
