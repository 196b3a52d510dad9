"""What `table` and `compare` can do short of a run: `--dry-run`, `--fetch` and `--check`."""

import json
from dataclasses import asdict
from typing import Annotated, Any

from typer import Option

from oracle_repro.errors import InputError, check_integer

DryRun = Annotated[bool, Option("--dry-run", help="Only say what it would take.")]
Fetch = Annotated[bool, Option("--fetch", help="Only download what it needs.")]
Check = Annotated[
    bool, Option("--check", help="Only try each part once, and forecast the time here.")
]
RandomWeights = Annotated[
    bool, Option("--random-weights", help="Check without any weights or their download.")
]
Size = Annotated[
    int | None, Option(help="The side of the check's images. Default: the model's; on a CPU, 128.")
]


def check_modes(given: dict[str, Any], form: str) -> bool:
    """Whether one of the three was asked for. `given` has the command's options."""
    fetch, check, size = given["fetch"], given["check"], given["size"]
    modes = {"--dry-run": given["dry_run"], "--fetch": fetch, "--check": check}
    if len(chosen := [name for name, is_given in modes.items() if is_given]) > 1:
        raise InputError(f"Give either {chosen[0]} or {chosen[1]}, not both.")
    if (given["random_weights"] or size is not None) and not check:
        raise InputError("--random-weights and --size are for --check; a run uses neither.")
    if (fetch or check) and (given["samples"] or form not in ("terminal", "json")):
        raise InputError(f"{chosen[0]} prints a list of its parts, as text or with --json.")
    if size is not None and check_integer("size", size, 64, 8192) % 16:
        raise InputError(f"size must be a multiple of 16, not {size}.")
    return bool(chosen)


def tell(checklist: Any, form: str, scope: Any = None, forecast: Any = None) -> None:
    """How `--check` ended, or without a scope `--fetch`."""
    if form == "json":
        found = {"random_weights": scope.random_weights, "forecast": forecast} if scope else {}
        parts = [asdict(part) for part in checklist.parts]
        print(json.dumps({"ok": not checklist.problems, "parts": parts} | found, indent=1))
    checklist.raise_problems()
    checklist.say("No problem was found." if scope else "All is here. A run needs no network.")
