"""The page of `oracle-repro simulate`."""

from itertools import groupby
from operator import itemgetter
from typing import Any

from oracle_repro.engine.statistics import FEWEST_PROMPTS
from oracle_repro.output.data import Records
from oracle_repro.output.pages import FEW, FEW_NOTE, Grid, Page
from oracle_repro.paper.deciding import USUAL_HOURS

RATES = {
    "reproduced_at_once": "Reproduced at once",
    "refuted_at_once": "Refuted at once",
    "reproduced": "Reproduced",
    "refuted": "Refuted",
    "wrong": "Wrong",
    "covered": "Share covered",
}


def verdicts(records: Records) -> Grid:
    rows = []
    for (table, scores), own in groupby(
        sorted(records, key=itemgetter("table", "scores")), key=itemgetter("table", "scores")
    ):
        rows.append([f"Table {table}: {scores.lower()}"])
        rows += [
            [x["gains"], *(f"{100 * x[name]:.1f}" for name in RATES), f"{x['seeds']:.1f}"]
            for x in own
        ]
    return Grid("Per cent of runs", ["True gains", *RATES.values(), "Seeds"], rows)


def intervals(records: Records) -> Grid:
    counts = dict.fromkeys(x["prompts"] for x in records)
    rows = [
        [name, *(f"{100 * x['covered']:.1f}" for x in own)]
        for name, own in groupby(records, key=itemgetter("scores"))
    ]
    header = ["Scores", *(f"{n}{FEW * (n < FEWEST_PROMPTS)}" for n in counts)]
    return Grid("Per cent of 95% intervals that hold the truth, by distinct prompts", header, rows)


def simulation_page(data: dict[str, Any]) -> Page:
    runs, wrong = data["runs"], max(x["wrong"] for x in data["verdicts"])
    return [
        f"On made-up scores, one seed confirms a true Table 2 in {data['power']['2']:.0%} of runs, "
        f"and no case has over {wrong:.1%} of wrong verdicts "
        f"({runs:,} runs of each, from seed {data['seed']}).",
        verdicts(data["verdicts"]),
        "Each row is a world in which Oracle truly has the paper's gains, half of them, none, or "
        "only those of the metric or the model that weighs most. The scores have the spreads that "
        "docs/results.md assumes, or twice those, or metrics that move closely together.",
        "“At once” is from the table's own seeds. The next three columns are after the seeds that "
        f"{USUAL_HOURS} hours allow. “Seeds” is their mean multiple of the table's own.",
        "It is wrong to refute the paper's gains or half of them, and to confirm any other world.",
        "“Share covered” is how often the first plain 95% interval held the true share.",
        "Tables 4 and 5 rest on guesses of ours, so they are never refuted.",
        intervals(data["intervals"]),
        f"Each of these has {data['interval_runs']:,} runs.",
        FEW_NOTE,
    ]
