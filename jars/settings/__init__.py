"""From a preset, a file and flags to one checked config."""
