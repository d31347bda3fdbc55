"""What the benchmarks share: timing, taking turns, training, records, and scores from Gymnasium itself."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
