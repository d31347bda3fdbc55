"""What a task reads from a solved state."""
