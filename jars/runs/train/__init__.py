"""A training run from its config to its last file, and `jars.fit`, which shares its loop."""
