"""Builds a program from a seed, puts it through kills, outages, answers and deploys, and judges what it did.

`program` and `edits` make the plans, `building` turns one into a flock, `server` runs it in a process that can die,
`people` use it, and `judge` reads the ledger that `world` keeps. See "The simulation" in docs/contributing.md.
"""
