"""Fills the template. Jinja escapes every text, so a prompt stays text."""

import base64
import io
from dataclasses import asdict
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from oracle_repro import __version__
from oracle_repro.engine.names import GAIN, OVERALL
from oracle_repro.engine.store import Store
from oracle_repro.engine.store.files import Record
from oracle_repro.errors import InputError
from oracle_repro.fingerprint import fingerprint
from oracle_repro.output.pages import figure, span
from oracle_repro.output.report import gallery
from oracle_repro.output.report.forest import forest, of_miniatures
from oracle_repro.output.stored import read_comparisons, read_runs
from oracle_repro.paper.findings import load_findings
from oracle_repro.paper.names import (
    DIFFERS,
    IN_PART,
    INCONCLUSIVE,
    NOT_REPRODUCED,
    ORACLE,
    PAPER,
    REPEATS,
    REPRODUCED,
    table_numbers,
)

SIGNATURE = b'<p class="note">Written by oracle-repro '  # ends every release's page
EXTREMES = 3  # pairs of each kind, for each model
TONES = {REPRODUCED: "good", IN_PART: "good", NOT_REPRODUCED: "bad", DIFFERS: "bad"}
OF_A_MINIATURE = {
    REPEATS: "repeats its stored run",
    DIFFERS: "differs from its stored run",
    INCONCLUSIVE: "not checked against its stored run",
}


def with_legend(run: Record) -> Record:
    """A note of version 0.1.0 has none, and nor has that of a run which did not finish."""
    if "legend" in run:
        return run
    from oracle_repro.output.legend import legend_of
    from oracle_repro.paper.definitions import load_table

    return run | {"legend": legend_of(load_table(run["key"]["table"]), run["key"]["scale"])}


def of_version_0_1(run: Record) -> Record:
    """Such a note has cells but no answer, and its verdicts followed other rules."""
    gains = [cell for cell in run["cells"] if cell["kind"] == GAIN]
    metrics = [cell["metric"] for cell in gains or run["cells"]]
    lead = OVERALL if OVERALL in metrics else metrics[0]
    label = run["legend"]["labels"].get(lead, lead)
    found = [
        f"{c['model']} on {c['prompts']}, {label}: {figure(c['value'], '+.2f')} "
        f"({span(c['interval'], '+.2f')}, {c['n']:,} pairs)"
        for c in gains
        if (c["method"], c["metric"]) == (ORACLE, lead)
    ]
    answer = f"Oracle's gain: {'; '.join(found) or 'not measured'}."
    return run | {"lead": lead, "answer": answer, "verdict": "no verdict: run it again"}


def summarise(run: Record) -> Record:
    run = {"images": run["key"]["images"], "finished": "cells" in run} | with_legend(run)
    if not run["finished"]:
        return run | {
            "standing": "unfinished: run it again to resume",
            "tone": "",
            "other_code": False,
        }
    grids = [place for place, part in enumerate(run["page"]) if not isinstance(part, str)]
    cut = [*grids[1:], len(run["page"])][0] if "answer" in run else 0
    run = run if "answer" in run else of_version_0_1(run)
    words = {} if run["key"]["scale"] == PAPER else OF_A_MINIATURE
    return run | {
        "standing": words.get(run["verdict"], run["verdict"]),
        "tone": TONES.get(run["verdict"], ""),
        "other_code": run.get("code") != fingerprint(),
        "forest": list(forest(run)),
        "summary": run["page"][:cut],
        "details": run["page"][cut:],
    }


def of_comparison(note: Record) -> Record:
    from oracle_repro.output.compared.page import comparison_page  # these are slow to import
    from oracle_repro.output.compared.plot import draw_comparison, write_plot

    answer, *parts = comparison_page(note["data"], in_detail=True)
    data, plot = note["data"], None
    if data["gains"]:
        write_plot(drawn := draw_comparison(data), file := io.BytesIO(), "png")
        source = "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
        plot = {"source": source, "width": round(100 * drawn.get_figwidth())}
    return {
        "answer": answer,
        "parts": [part if isinstance(part, str) else asdict(part) for part in parts],
        "plot": plot,
        "methods": list(dict.fromkeys(x["method"] for x in data["costs"] if not x["control"])),
        "models": list(dict.fromkeys(group["name"] for group in data["groups"])),
        "date": note["date"],
        "other_code": note["code"] != fingerprint(),
    }


def check_replaceable(path: Path) -> None:
    if path.exists() and not (path.is_file() and SIGNATURE in path.read_bytes()[-1000:]):
        raise InputError(
            f"{path} exists, and is no report of ours; move it, or choose another --out."
        )


def render(root: Path, most_pairs: int) -> str:
    store = Store(root)
    runs, contents = [summarise(run) for run in read_runs(store)], gallery.look_through(store)
    comparisons = list(map(of_comparison, notes := read_comparisons(store)))
    if not (runs or comparisons or contents.samples):
        raise InputError(
            f"The store {root} holds no results; run `oracle-repro table` or `compare` first."
        )
    runs.sort(key=lambda run: run["key"]["scale"] != PAPER)
    scores, numbers = gallery.image_scores(store, runs), {run["key"]["table"] for run in runs}
    legend = max(runs, key=lambda run: run["date"])["legend"] if runs else gallery.NO_LEGEND
    extremes = [
        (title, cards)
        for title, pairs in gallery.extremes(contents.pairs, scores, legend)
        if (cards := gallery.cards(store, pairs, scores, legend, min(EXTREMES, most_pairs)))
    ]
    cards = gallery.cards(store, contents.pairs, scores, legend, most_pairs)
    checkpoints = {
        (m, name)
        for run in [*runs, *(note["data"] for note in notes)]
        for m, names in run.get("checkpoints", {}).items()
        for name in names
    }
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = environment.from_string(
        Path(__file__).with_suffix(".html").read_text(encoding="utf-8")
    )
    return template.render(
        runs=runs,
        comparisons=comparisons,
        not_run=[number for number in table_numbers() if number not in numbers],
        findings=(findings := load_findings()),
        miniatures=of_miniatures(findings["miniature"]),
        points=[row for run in runs for panel in run.get("forest", ()) for row in panel["rows"]],
        decides=any(run["tone"] for run in runs if run["key"]["scale"] == PAPER),
        extremes=extremes,
        has_miniature=any(model.startswith("mini-") for model, *_ in contents.origins),
        cards=cards,
        contents=contents,
        checkpoints=sorted(checkpoints),
        damaged=sorted(str(path.relative_to(store.root)) for path in store.damaged),
        version=__version__,
    )
