"""What is said under a table: how it was run, what else it shows, and what went wrong."""

from collections import Counter
from collections.abc import Iterator

from oracle_repro.engine.gathering import timed_records
from oracle_repro.engine.run import Result
from oracle_repro.methods.oracle.method import Oracle
from oracle_repro.metrics.registry import METRICS
from oracle_repro.output.answer import name_of_share
from oracle_repro.output.legend import LABELS
from oracle_repro.output.wording import describe, listed, per_cent
from oracle_repro.paper.definitions import miniature_target
from oracle_repro.paper.names import (
    DIFFERS,
    INCONCLUSIVE,
    MATCHES,
    MINI,
    NOT_COMPARABLE,
    NOT_REPRODUCED,
    ORACLE,
    OTHER,
    REPEATS,
    REPRODUCED,
    SET_UP,
)
from oracle_repro.paper.results import TableResult
from oracle_repro.paper.rounds import NO_HELP, NO_TIME
from oracle_repro.paper.rules import is_by_image
from oracle_repro.paper.verdicts import Judged
from oracle_repro.prompts.pairing.listing import counted

MOST_NAMED = 5
VERBS = {  # for one, and for several
    MATCHES: ("matches", "match"),
    DIFFERS: ("differs", "differ"),
    **{word: (f"is {word}", f"are {word}") for word in (REPRODUCED, NOT_REPRODUCED, INCONCLUSIVE)},
}


def protocol(result: TableResult) -> Iterator[str]:
    for model in dict.fromkeys(arm.model for arm in result.arms):
        arms = [arm for arm in result.arms if arm.model == model]
        setup, methods = arms[0].setup, (arm.method for arm in arms if arm.row == ORACLE)
        steps = counted(setup.num_inference_steps or 1, "step")
        line = f"{model} ran {steps} at guidance {setup.guidance_scale:g}, in {setup.dtype}."
        if isinstance(oracle := next(methods, None), Oracle):
            times = counted(oracle.steps or 0, "time")
            line += f" Oracle turned its noise {times} by {oracle.eta:g} radians"
            line += "." if oracle.reading == "paper" else f", in the {oracle.reading} reading."
        yield line


def shares(result: TableResult) -> Iterator[str]:
    """The parts of the answer, each of which must hold too."""
    for share in (share for share in result.shares if share.model):
        verdicts = [share.verdict, *(c.verdict for c in result.deciding if c.model == share.model)]
        verdict = NOT_REPRODUCED if NOT_REPRODUCED in verdicts else share.verdict
        alone = ", but one gain is refuted by itself" * (verdict != share.verdict)
        reaches = per_cent(share.cell, " of the paper's gains")
        yield f"On {share.model}, the table is {verdict}: Oracle reaches {reaches}{alone}."
    if rest := [share for share in result.shares if share.without]:
        least = min(rest, key=lambda share: (share.verdict == REPRODUCED, share.cell.value))
        lowest = f"{name_of_share(least)}: {per_cent(least.cell)}"
        yield f"With each metric left out in turn, Oracle does worst {lowest}."


def outcome_of_rounds(result: TableResult) -> dict[str, str]:
    """By model. A miniature has a finding where the paper's models have a verdict."""
    least = (1 - result.plan.table.slack) * miniature_target()
    words = {
        REPRODUCED: "Oracle gains",
        NOT_REPRODUCED: f"Oracle gains less than {least:.1f} points",
    }
    if result.plan.scale != MINI:
        words = {REPRODUCED: "it has the paper's gains", NOT_REPRODUCED: "a gain falls short"}
        if result.decision and result.reservation(REPRODUCED):
            words[REPRODUCED] = f"undecided, and {NO_HELP}"
    return {
        model: words.get(stop, f"undecided, and {stop}") for model, stop in result.stops.items()
    }


def rounds(result: TableResult) -> Iterator[str]:
    plan = result.plan
    if plan.options.decide or plan.experiment.more_seeds or result.verdict == INCONCLUSIVE:
        for model, outcome in outcome_of_rounds(result).items():
            seeds = plan.seeds_on((model, plan.protocol.prompts[0]))
            yield f"After {counted(seeds, 'seed')} of {model}: {outcome}."
    if plan.options.decide and not result.stops:
        yield "No seeds were added, since this run has no gain of Oracle's that they could decide."


def failures(cells: list[Judged]) -> Iterator[str]:
    failed = [describe(cell) for cell in cells if cell.verdict in (DIFFERS, NOT_REPRODUCED)]
    yield from failed[:MOST_NAMED] + ["--details shows the others."] * bool(failed[MOST_NAMED:])


def against_stored_run(result: TableResult) -> Iterator[str]:
    claims = (result.first_round or result).claims
    tally, subject = (
        Counter(c.verdict for c in claims),
        "Its first round" if result.stops else "This run",
    )
    if result.verdict == REPEATS:
        yield f"{subject} repeats the stored one, in all {tally[REPEATS]} numbers that it checks."
    elif result.verdict == DIFFERS:
        yield f"{subject} differs from the stored one, in {counted(tally[DIFFERS], 'number')}."
        yield from failures(claims)
    else:
        reason = claims[-1].reason if claims else "that has other prompts"
        yield f"{subject} cannot be checked against the stored one ({reason})."


def against_paper(result: TableResult) -> Iterator[str]:
    if len(result.plan.own.rows) > 2 and result.deciding:
        yield "The verdict sets Oracle against Gaussian noise, and not against the other methods."
    names = {
        SET_UP: "levels of Gaussian noise and Oracle, which check our set-up and not the method",
        OTHER: "other claims, such as the baselines', which have no say in the verdict",
    }
    for role, name in names.items():
        cells = [c for c in result.claims if c.role == role and c.verdict != NOT_COMPARABLE]
        if tally := Counter(cell.verdict for cell in cells):
            counts = [f"{n} {VERBS[verdict][n > 1]}" for verdict, n in tally.most_common()]
            yield f"Of the {len(cells)} {name}, {listed(counts)}."
            yield from failures(cells)


def next_step(result: TableResult) -> Iterator[str]:
    """For the terminal. It is no part of the result."""
    options, seeds_help = result.plan.options, all(map(is_by_image, result.deciding))
    if result.plan.scale == MINI or result.verdict != INCONCLUSIVE:
        return
    if options.limit or not result.decision:
        yield "A verdict needs Oracle's gain in a metric that we can compare, on whole prompt sets."
    elif NO_TIME in result.stops.values():
        yield "To go on adding seeds, run it again with --hours and the hours that it may take."
    elif result.decision.verdict == INCONCLUSIVE and options.seeds and seeds_help:
        yield "Run it again without --seeds, and it adds seeds until the verdict is decided."


def mishaps(result: TableResult) -> Iterator[str]:
    losses = result.work.losses
    if losses:
        total = sum(arm.size for arm in result.arms)
        images = sum(loss.metric is None for loss in losses)
        yield (
            f"{images:,} of {total:,} images failed, and {len(losses) - images:,} "
            "scores of the others. The gains leave out their pairs. Another run tries them again."
        )
        yield "A level has all of its own row's samples, so a gain can differ from two levels' gap."
        yield from (f"Failed: {loss}" for loss in losses[:10])
        yield from ["--json names the others."] * bool(losses[10:])
    yield from mishaps_of_rows(result)


def mishaps_of_rows(result: Result) -> Iterator[str]:
    labels = {name: row.label for name, row in result.plan.experiment.rows.items()}
    for arm, spent in zip(result.arms, result.expenses, strict=True):
        counts = {
            "kept their initial noise unchanged": 0 if arm.method.chooses else spent.unmoved,
            f"failed in {arm.setup.dtype}, and were made in a wider precision": spent.widened,
            "recomputed activations, for lack of memory or after an overflow": spent.recomputed,
        }
        found = {what: n for what, n in counts.items() if n}
        found |= (
            {}
            if spent.succeeded is None
            else {"reached the attention that it aims for": spent.succeeded}
        )
        row = f"{labels[arm.row]} on {arm.model} and {arm.prompt_set}"
        yield from (f"{row}: {n:,} of {arm.size:,} samples {what}." for what, n in found.items())
    blind = {c.place[1:4]: c.warning for c in result.cells if c.warning and c.kind == "level"}
    yield from (f"{labels[row]} on {model}: {text}" for (model, _, row), text in blind.items())


def fine_print(result: TableResult) -> Iterator[str]:
    plan = result.plan
    if plan.scale == MINI:
        twins = [f"{a} for {b}" for a, b in plan.own.stands_for.items()]
        yield f"To compare signs with the paper's printed gains, we take {', '.join(twins)}."
    else:
        reasons = (c.reason for c in result.claims if c.verdict == NOT_COMPARABLE)
        yield from (f"Not comparable: {reason}." for reason in dict.fromkeys(reasons))
    yield from plan.fitted_budgets
    if count := plan.experiment.timed_alone:
        sizes = {x["provenance"]["batch_size"] for arm in result.arms for x in timed_records(arm)}
        how = "one image at a time" if sizes <= {"1"} else "some of which were stored from batches"
        yield f"The seconds are from up to {count} prompts of each set, {how}."
    for name in (name for name in ("judge", "geneval") if name in plan.protocol.columns.values()):
        yield f"{LABELS[name]} is the {METRICS[name].unit}."
    hardware = dict.fromkeys(f"{o['hardware']}, {o['dtype']}" for o in result.provenance)
    yield f"Drawn on {' and '.join(hardware)}."


def work_done(result: Result) -> Iterator[str]:
    work, arms, damaged = result.work, result.arms, sorted(result.plan.store.damaged)
    images, scores = sum(a.size for a in arms), sum(a.due(n) for a in arms for n in a.metrics)
    made = f"{work.images:,} of {images:,} images and {work.scores:,} of {scores:,} scores"
    yield f"{'Tried to make' if work.losses else 'Made'} {made}; the rest were in the store."
    yield from (f"Damaged, and so not used: {path}" for path in damaged[:10])
    if damaged[10:]:
        yield f"Damaged, and so not used: {len(damaged) - 10} more files."
