"""A comparison's page: what was found, a grid for each model, and notes."""

import math
from collections.abc import Iterator

from oracle_repro.engine.cells import finding
from oracle_repro.engine.statistics import FEWEST_IN_CATEGORY, Estimate
from oracle_repro.engine.store.files import Record
from oracle_repro.methods.budget import IN_RUNS
from oracle_repro.metrics.diversity import DIVERSITY
from oracle_repro.output.data import Records
from oracle_repro.output.legend import LABELS
from oracle_repro.output.pages import FEW, FEW_NOTE, Grid, Page, figure, span
from oracle_repro.output.wording import listed
from oracle_repro.plugins.naming import write_call
from oracle_repro.prompts.pairing.listing import counted

MOST_NAMED = 4
UNCLEAR = "no clear difference for"
FOUND = {
    "gain": "a gain from",
    "loss": "a loss from",
    "higher": "higher with",
    "lower": "lower with",
}


def of_group(records: Records, group: Record) -> Records:
    return [x for x in records if (x["model"], x["prompts"]) == (group["model"], group["prompts"])]


def title_of(group: Record) -> str:
    size = f"{counted(group['count'], 'prompt')} × {counted(group['seeds'], 'seed')}"
    return f"{group['model']} on {group['prompts']}, {size}"


def label_of(data: Record, column: str) -> str:
    metric, _, category = column.partition("/")
    if column in data["metrics"] or metric not in data["metrics"]:
        return str(data["metrics"].get(column, {}).get("label", LABELS.get(column, column)))
    return f"{data['metrics'][metric]['label']}: {LABELS[category].lower()}"


def form_of(data: Record, column: str) -> str:
    """Enough digits to show two of half a typical interval's width."""
    if data["metrics"].get(column.partition("/")[0], {}).get("is_accuracy"):
        return ".1f"
    own = [x for x in data["gains"] + data["cells"] if x["metric"] == column]
    widths = sorted(x["high"] - x["low"] for x in own if x["interval"] and x["high"] > x["low"])
    largest = max((abs(x["value"]) for x in own), default=0)
    width = widths[len(widths) // 4] if widths else largest / 100 or 0.1
    digits = max(0, 1 - math.floor(math.log10(width / 2)))
    return ".2e" if largest >= 1e6 or 0 < largest < 1e-3 else f".{min(digits, 6)}f"


class Numbers:
    def __init__(self, data: Record, column: str) -> None:
        self.form = form_of(data, column)

    def level(self, cell: Record) -> str:
        return figure(cell["value"], self.form) + "†" * bool(cell["optimised"])

    def gain(self, cell: Record | None) -> list[str]:
        if cell is None:
            return ["", "", ""]
        form, few = f"+{self.form}", FEW * (cell["too_few"] and bool(cell["interval"]))
        value = figure(cell["value"], form) + "†" * cell["optimised"]
        return [value, span(cell["interval"], form) + few, cell["finding"]]


def answer(data: Record) -> str:
    """A difference is clear only if it is beyond what so many comparisons would give by chance."""
    lead, about = data["lead"], data["metrics"][data["lead"]]
    gains = [gain for gain in data["gains"] if gain["metric"] == lead and not gain["control"]]
    start = f"{about['label']}, against {data['against']}"
    if not gains:
        return f"{start}: no difference was measured."
    if all(gain["too_few"] for gain in gains):
        return f"{start}: too few prompts to tell."
    many = {key: len({group[key] for group in data["groups"]}) > 1 for key in ("model", "prompts")}
    found: dict[str, list[str]] = {}
    for gain in gains:
        word = finding(Estimate(gain["value"], gain["corrected"], 0), about["higher_is_better"])
        is_clear = word in FOUND and word == gain["finding"] and not gain["too_few"]
        name = gain["label"] + f" on {gain['model']}" * many["model"]
        name += f" with {gain['prompts']}" * many["prompts"]
        name += " (which optimised it)" * (is_clear and gain["optimised"])
        found.setdefault(FOUND[word] if is_clear else UNCLEAR, []).append(name)

    def few(word: str) -> str:
        if len(names := found[word]) <= MOST_NAMED:
            return listed(names)
        if word == UNCLEAR:
            return f"{'the other' if len(found) > 1 else 'any of the'} {len(names)}"
        return listed([*names[: MOST_NAMED - 1], f"{len(names) - MOST_NAMED + 1} more"])

    parts = [f"{word} {few(word)}" for word in sorted(found, key=lambda word: word == UNCLEAR)]
    allowing = f", allowing for {len(gains)} comparisons" * (len(gains) > 1)
    return f"{start}{allowing}: {'; '.join(parts)}."


def scores(data: Record, group: Record, columns: list[str]) -> Grid:
    rows, has_several = list[list[str]](), len(data["references"]) > 1
    for column in columns:
        numbers = Numbers(data, column)
        levels, gains = (
            {x["label"]: x for x in of_group(data[kind], group) if x["metric"] == column}
            for kind in ("cells", "gains")
        )
        is_first = not rows
        if not (levels or (is_first and column == columns[-1])):
            continue
        rows.append([label_of(data, column)])
        for cost in of_group(data["costs"], group):
            label, runs, seconds = cost["label"], cost["runs"], cost["total_seconds"]
            spent = [(runs, ".2f"), (seconds, ".3f" if (seconds or 0) < 1 else ".1f")]
            texts = [format(x, form) if x and is_first else "" for x, form in spent]
            level = numbers.level(levels[label]) if label in levels else "failed"
            over = [gains[label]["against"] if label in gains else ""] * has_several
            rows.append([label, *over, *texts, level, *numbers.gain(gains.get(label))])
    header = ["Runs", "Seconds", "Score", "Gain", "95% interval", "Finding"]
    names = ["Method", *["Against"] * has_several]
    return Grid(title_of(group), names + header, rows, len(names), folds=True)


def controls(data: Record, group: Record, columns: list[str]) -> Grid:
    rows: list[list[str]] = []
    for column in columns:
        numbers, own = Numbers(data, column), of_group(data["controls"], group)
        if found := [gain for gain in own if gain["metric"] == column]:
            rows.append([label_of(data, column)])
            rows += [[gain["label"], gain["against"], *numbers.gain(gain)] for gain in found]
    header = ["Method", "Minus", "Gain", "95% interval", "Finding"]
    return Grid("Each method against its controls", header, rows, labels=2, folds=True)


def noise(data: Record, group: Record) -> Grid:
    numbers, rows = Numbers(data, DIVERSITY), []
    changes = {x["label"]: x for x in of_group(data["gains"], group) if x["metric"] == DIVERSITY}
    for each in of_group(data["noise"], group):
        looks = "yes" if each["looks_gaussian"] else "no"
        rows.append([each["label"], f"{each['norm']:.4f}", f"{each['angle']:.3f}", looks])
        if DIVERSITY in data["metrics"]:
            level = each[DIVERSITY]
            rows[-1].append("" if level is None else figure(level, numbers.form))
            rows[-1] += numbers.gain(changes.get(each["label"]))[:2]
    header = ["Method", "Norm", "Angle", "Looks Gaussian", "Diversity", "Change", "95% interval"]
    if DIVERSITY not in data["metrics"]:
        return Grid("The noise", header[:4], rows)
    return Grid("The noise, and diversity across one prompt's seeds", header, rows, folds=True)


def on_the_run(data: Record, group: Record) -> Iterator[str]:
    steps = counted(group["num_inference_steps"], "step")
    more = [
        f"{name} {group[name]!r}"
        for name in ("height", "width", "negative_prompt")
        if name in group
    ]
    extra = f", with {listed(more)}".replace("_prompt", " prompt", 1) * bool(more)
    yield f"It ran {steps} at guidance {group['guidance_scale']:g}, in {group['dtype']}{extra}."
    costs = of_group(data["costs"], group)
    efforts: dict[str, list[str]] = {}
    for cost in costs:
        for name, value in cost["fitted"].items():
            if name == IN_RUNS:
                continue
            efforts.setdefault(f"{cost['method']} ran with {name}=", []).append(str(value))
    if said := [start + listed(values) for start, values in efforts.items()]:
        yield f"To fit the budget{'s' * bool(data['budgets'][1:])}, {'; '.join(said)}."
    for note in filter(None, dict.fromkeys(cost["budget_note"] for cost in costs)):
        yield f"{listed([cost['label'] for cost in costs if cost['budget_note'] == note])} {note}"


def hidden_settings(data: Record) -> Iterator[str]:
    """Of the rows that have a name of their own, which may not show what was run."""
    calls = {
        cost["label"]: write_call(cost["id"], cost["given"])
        for cost in data["costs"]
        if not cost["control"] and any(f"{x}=" not in cost["label"] for x in cost.get("given", ()))
    }
    if calls:
        yield f"In full, {'; '.join(f'{label} is {call}' for label, call in calls.items())}."


def failures(data: Record) -> Iterator[str]:
    """One sentence for each method or metric that failed."""
    groups: dict[tuple[str, str], Records] = {}
    for loss in data["lost"]:
        what = (
            ("score", f"by {loss['metric']}")
            if loss["metric"]
            else ("image", f"of {loss['label']}")
        )
        groups.setdefault((what[0], f"{what[1]} on {loss['model']}"), []).append(loss)
    for (kind, where), (first, *others) in groups.items():
        start = f"Failed: {counted(len(others) + 1, kind)} {where}"
        yield f"{start}, first for {first['prompt']!r}. {first['reason']}"
    if data["lost"]:
        yield "A gain leaves out the pairs that failed. Another run tries them again."


def legend(data: Record, grids: list[Grid]) -> Iterator[str]:
    texts = "".join(text for grid in grids for row in grid.rows for text in row[1:])
    over = "the row under Against" if data["references"][1:] else data["against"]
    yield f"A gain is over {over}, paired by prompt and seed."
    yield "Runs and seconds are the cost of one image. A plain image costs 1 run."
    if "†" in texts:
        yield "† The method optimised this metric or a close relative, so it is no fair test."
    yield from [FEW_NOTE] * (FEW in texts)


def small_categories(data: Record, group: Record) -> Iterator[str]:
    """Why an accuracy's interval may be wide, where the prompts as a whole are enough."""
    cells = {x["metric"]: x for x in of_group(data["cells"], group)}
    for name, cell in cells.items():
        whole, count = cells.get(name.partition("/")[0], cell), cell["distinct_prompts"]
        if count < FEWEST_IN_CATEGORY and not whole["too_few"]:
            yield (
                f"“{label_of(data, name)}” has only {counted(count, 'prompt')}. It weighs as much "
                "as any other category, and so widens the intervals."
            )


def on_the_noise(data: Record, group: Record) -> Iterator[str]:
    for each in (each for each in of_group(data["noise"], group) if not each["looks_gaussian"]):
        p = "p < 0.001" if each["p"] < 0.001 else f"p = {each['p']:.3f}"
        yield f"{each['label']}: its noise is not Gaussian in its {each['statistic']} ({p})."
    if group is data["groups"][-1]:
        yield "Norm is the root mean square. Angle is from the seed's own noise, in radians."
        if DIVERSITY in data["metrics"]:
            yield f"Diversity is {data['metrics'][DIVERSITY]['unit']}."


def comparison_page(data: Record, in_detail: bool = False) -> Page:
    """In detail, it also has each category of an accuracy, and the controls in every metric."""
    columns = [name for name in data["metrics"] if name != DIVERSITY]
    if in_detail:
        every = dict.fromkeys(cell["metric"] for cell in data["cells"])
        columns += [name for name in every if "/" in name and name not in columns]
    page: Page = [answer(data)]
    for group in data["groups"]:
        page += [grid := scores(data, group, columns), *on_the_run(data, group)]
        page += small_categories(data, group)
        if group is data["groups"][0]:
            every_grid = [grid, *(scores(data, each, columns) for each in data["groups"][1:])]
            page += [
                *legend(data, every_grid),
                *hidden_settings(data),
                *data["left_out"],
                *failures(data),
                *data["mishaps"],
            ]
            page += filter(None, [data["note"]])
        page.append(controls(data, group, columns if in_detail else columns[:1]))
        page += [noise(data, group), *on_the_noise(data, group)]
    return [part for part in page if isinstance(part, str) or part.rows]
