"""What the benchmarks share: timing, taking turns, training, records, and scores from Gymnasium itself."""

import argparse
from pathlib import Path

ROOT = Path(__file__).parents[2]


def parser_for(module: str, description: str | None) -> argparse.ArgumentParser:
    """For the arguments of `python -m benchmarks.MODULE`."""
    return argparse.ArgumentParser(
        prog=f"python -m benchmarks.{module}",
        description=description,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
