"""Policies act in worlds: one at a time as written, and thousands at once as run."""
