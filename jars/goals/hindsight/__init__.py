"""Hindsight experience replay: a collector of recorded episodes, and learners that relabel their goals."""
