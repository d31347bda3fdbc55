"""Searches: each generation collects episodes, and learns from them."""
