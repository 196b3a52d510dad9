"""A comparison's summary in the store, from which the report needs none of the user's code."""

from oracle_repro.comparing.planning import ComparisonPlan
from oracle_repro.engine.store.files import Record, key_of
from oracle_repro.fingerprint import fingerprint
from oracle_repro.output.runs import now, write
from oracle_repro.output.stored import COMPARISONS

PASSING = ("made", "audits", "damaged")  # these are of one call, and not of the result


def comparison_fields(plan: ComparisonPlan) -> Record:
    """Methods and metrics count by their names, so a run after an edit replaces the one before."""
    experiment, asked = plan.experiment, (x for x in plan.entries.values() if not x.is_control)
    sets = experiment.prompts.values()
    return {
        "models": {name: setup.given() for name, setup in experiment.models.items()},
        "prompts": key_of([[[prompt.text, prompt.spec] for prompt in each] for each in sets]),
        "rows": [[entry.row.label, entry.budget] for entry in asked],
        "metrics": plan.asked,
        "against": experiment.reference,
        "seeds": experiment.model_seeds,
        "controls": plan.request.controls,
    }


def note_comparison(plan: ComparisonPlan, data: Record) -> None:
    fields, kept = comparison_fields(plan), {k: v for k, v in data.items() if k not in PASSING}
    # A traceback shows the user's folders and code, and stores are shared.
    kept["lost"] = [loss | {"traceback": None} for loss in data["lost"]]
    before = plan.store.note(COMPARISONS, fields) or {}
    date = before["date"] if key_of(before.get("data")) == key_of(kept) else now()
    note = {"data": kept, "date": date, "code": fingerprint()}
    if key_of({name: before.get(name) for name in note}) != key_of(note):
        write(plan.store, fields, note, COMPARISONS)
