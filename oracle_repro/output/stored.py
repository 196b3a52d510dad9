"""Reads back the summaries that runs and comparisons have left in a store."""

from oracle_repro.engine.store import Store
from oracle_repro.engine.store.files import Record, key_of

IMAGE_SCORES, COMPARISONS = "scores-by-image", "comparisons"


def findings(run: Record) -> str:
    """Equal for two notes of one measurement, even if one is from an earlier format."""
    cells = [f"{c['method']} {c['metric']} {c['value']:.9g}" for c in run.get("cells", ())]
    return key_of(
        [run["key"]["table"], run["key"]["scale"], run["key"].get("decide"), cells or run["key"]]
    )


def read_runs(store: Store) -> list[Record]:
    """By table; then the paper's scale and reading first, the largest, and the latest."""

    def order(run: Record) -> tuple[int, bool, bool, int]:
        key = run["key"]
        return key["table"], key["scale"] != "paper", key["reading"] != "paper", -key["images"]

    notes = (run for run in store.notes("runs") if "replaced" not in run["key"])
    runs = {findings(run): run for run in sorted(notes, key=lambda run: run["format"])}.values()
    return sorted(sorted(runs, key=lambda run: run["date"], reverse=True), key=order)


def read_comparisons(store: Store) -> list[Record]:
    """The latest first."""
    return sorted(store.notes(COMPARISONS), key=lambda note: note["date"], reverse=True)
