"""The command line: flags, errors as one line, and what a run shows."""
