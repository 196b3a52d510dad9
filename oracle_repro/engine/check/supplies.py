"""Checks the prompts, the files and the disk. `--fetch` is the same without the rest of a check."""

import shutil
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

from oracle_repro.devices import size
from oracle_repro.engine.check.checklist import SKIPPED, Checklist
from oracle_repro.engine.forecast import blanks
from oracle_repro.engine.plan import Plan
from oracle_repro.engine.store.files import nearest_folder
from oracle_repro.engine.supplies import Supply, supplies_for
from oracle_repro.engine.survey import whole_gaps
from oracle_repro.errors import StoreError
from oracle_repro.prompts.prompt import Prompt


def prompts_or_blanks(
    checklist: Checklist, load: Callable[[str], list[Prompt]], name: str
) -> list[Prompt]:
    """Prompts that cannot be read are a problem, but must not hide the other problems."""
    prompts: list[Prompt] = []

    def read() -> str:
        prompts.extend(load(name))
        return f"{len(prompts):,} read"

    return prompts if checklist.attempt(f"prompts {name}", read) else blanks(name)


def check_disk(needs: list[tuple[Path, float]]) -> str:
    """Folders on one disk share its room."""
    needed: Counter[int] = Counter()
    folders: dict[int, Path] = {}
    for path, count in needs:
        disk = (folder := nearest_folder(path)).stat().st_dev
        folders.setdefault(disk, folder)
        needed[disk] += int(count)
    found, short = [], []
    for disk, folder in folders.items():
        free = shutil.disk_usage(folder).free
        found.append(f"{size(needed[disk])} needed and {size(free)} free in {folder}")
        short += found[-1:] * (needed[disk] > free)
    if short:
        raise StoreError(
            f"There are {'; '.join(short)}. Free some, or move the store with --store and the "
            "downloads with HF_HOME and ORACLE_REPRO_CACHE."
        )
    return "; ".join(found) or "nothing more is needed"


def disk_needs(supplies: dict[str, Supply]) -> list[tuple[Path, float]]:
    return [(s.cache, 1e6 * s.megabytes) for s in supplies.values() if not s.is_here]


def reachable(checklist: Checklist, supplies: dict[str, Supply]) -> list[str]:
    """Those that are here, or that a server says it will give."""
    return [
        name
        for name, supply in supplies.items()
        if supply.is_here or checklist.attempt(f"files {name}", supply.reach)
    ]


def fetch_supplies(checklist: Checklist, supplies: dict[str, Supply], download: bool) -> set[str]:
    """Returns those that are here afterwards, and sound."""

    def fetch(name: str, supply: Supply) -> str:
        if not supply.is_here:
            checklist.say(f"Downloading {name}, about {size(1e6 * supply.megabytes)}…")
        supply.fetch()
        return "here already" if supply.is_here else "downloaded"

    here = set()
    for name, supply in supplies.items():
        if not (download or supply.is_here):
            checklist.add(
                f"files {name}", SKIPPED, "on offer, but not fetched while problems remain"
            )
        elif checklist.attempt(f"files {name}", partial(fetch, name, supply)):
            here.add(name)
    return here


def fetch_plan(plan: Plan, checklist: Checklist) -> None:
    """Download all that a plan reads, whatever the store has. It loads nothing."""
    supplies = supplies_for(whole_gaps(plan))
    supplies = {name: supplies[name] for name in reachable(checklist, supplies)}
    fits = checklist.attempt("disk", partial(check_disk, disk_needs(supplies)))
    fetch_supplies(checklist, supplies, download=fits)
