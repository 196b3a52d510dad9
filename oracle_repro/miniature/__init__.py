"""The shapes world, and the small trained models that draw it."""

from pathlib import Path

WEIGHTS = Path(__file__).parent / "weights"
