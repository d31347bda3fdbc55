"""A run from start to end: building it, the loop, stopping, and evaluation."""
