"""Steps a second, start-up and memory, beside the peers."""
