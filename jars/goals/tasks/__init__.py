"""The built-in goal tasks."""
