"""What the benchmarks share: timing, taking turns, and scores from Gymnasium itself."""
