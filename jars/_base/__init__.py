"""Small helpers that any part of jars may use. None is public."""
