"""What is known of the paper without running a model, for the report."""

import tomllib
from pathlib import Path
from typing import Any


def load_findings() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
