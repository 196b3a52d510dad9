"""The tables of `oracle-repro simulate`."""

from collections.abc import Iterable
from statistics import fmean

import numpy as np

from oracle_repro.engine.statistics import FEWEST_PROMPTS
from oracle_repro.output.pages import FEW, FEW_NOTE, Grid, Page, figure
from oracle_repro.paper.definitions import load_table
from oracle_repro.paper.names import NOT_REPRODUCED, REPRODUCED
from oracle_repro.paper.simulation.coverage import CASES, PROMPTS
from oracle_repro.paper.simulation.tables import Outcome, World, fixed_images, simulate
from oracle_repro.progress import Progress

TABLES = (1, 2, 3)  # the others of their kind repeat these tables' rows
# The share of the paper's gains, and the verdict that is then right.
TRUTHS = {"None": (0, NOT_REPRODUCED), "Half": (0.5, None), "The paper's": (1, REPRODUCED)}


def per_cent(hits: Iterable[bool]) -> str:
    return f"{100 * fmean(hits):.1f}"


def coverage(runs: int, seed: int, progress: Progress) -> Grid:
    rng, cases = np.random.default_rng(seed), progress(CASES.items(), len(CASES), "Intervals")
    rows = [
        [name, *(f"{100 * x.coverage(rng, n, runs):.1f}" for n in PROMPTS)] for name, x in cases
    ]
    header = ["Scores", *(f"{n}{FEW * (n < FEWEST_PROMPTS)}" for n in PROMPTS)]
    return Grid("Per cent of 95% intervals that hold the truth, by distinct prompts", header, rows)


def rates(outcomes: list[Outcome]) -> list[str]:
    verdicts = (per_cent(x.verdict == v for x in outcomes) for v in (REPRODUCED, NOT_REPRODUCED))
    return [*verdicts, per_cent(each.any_reproduced for each in outcomes)]


def simulation_page(runs: int, seed: int, progress: Progress) -> Page:
    header = ["Table", "True gains", "Reproduced", "Not reproduced", "Any one gain reproduced"]
    once = Grid("Per cent of verdicts, from one seed", header, [], 2)
    in_rounds = Grid("Per cent of verdicts, with --decide", header, [], 2)
    plans = ["Fixed, as often right", "Saved, %", "Fixed, 95% right", "Saved on that, %"]
    images = Grid("Images until a verdict", [*header[:2], "With --decide", *plans], [], 2)
    cases = [(load_table(number), truth) for number in TABLES for truth in TRUTHS]
    for table, truth in progress(cases, len(cases), "Verdicts"):
        (share, right), names = TRUTHS[truth], [str(table.number), truth]
        once.rows.append(names + rates(simulate(world := World(table, share), runs, seed, 1)))
        in_rounds.rows.append(names + rates(outcomes := simulate(world, runs, seed, None)))
        mean, count = fmean(x.images for x in outcomes), sum(x.verdict == right for x in outcomes)
        fixed = fixed_images(world, runs, seed, right, [count, 0.95 * runs]) if right else []
        saved = [text for n in fixed for text in (f"{n:,}", figure(100 * (1 - mean / n), ".0f"))]
        images.rows.append([*names, f"{mean:,.0f}", *(saved or [""] * len(plans))])
    return [
        f"The verdicts' rules on made-up scores: {runs:,} runs of each case, from seed {seed}",
        once,
        in_rounds,
        images,
        "A fixed plan has the fewest seeds, the same for every row, that are right so often.",
        coverage(10 * runs, seed, progress),
        f"Each of these has {10 * runs:,} runs.",
        FEW_NOTE,
    ]
