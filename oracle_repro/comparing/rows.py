"""A request's rows: each method, at each budget or each value of a sweep."""

from dataclasses import dataclass, replace
from typing import Any

from oracle_repro.comparing.inputs import named
from oracle_repro.comparing.request import SAMPLING, Request
from oracle_repro.engine.experiment import Row
from oracle_repro.errors import InputError
from oracle_repro.methods.base import Method
from oracle_repro.methods.budget import effort_limits
from oracle_repro.methods.gaussian import Gaussian
from oracle_repro.methods.registry import METHODS, find_method
from oracle_repro.plugins.naming import parse_call, write_call
from oracle_repro.plugins.ownership import name_of

GAUSSIAN = "gaussian"
MOST_ROWS = 200


@dataclass(frozen=True)
class Entry:
    """A row, with what the user knows it by. Its label is its key in the experiment."""

    method: str  # the text that named it
    row: Row
    budget: float | None = None  # that its effort is fitted to
    sweep: Any = None
    is_control: bool = False  # the user did not ask for it

    def with_row(self, **changes: Any) -> "Entry":
        return replace(self, row=self.row.model_copy(update=changes))


def method_name(given: Any) -> str:
    if isinstance(given, Method):
        return write_call(given.id, given.given())
    is_class = isinstance(given, type) and issubclass(given, Method)
    return given.id if is_class else write_call(name_of(given), getattr(given, "keywords", {}))


def entries_for(name: str, given: Any, request: Request) -> list[Entry]:
    """A setting that the user gave stays, whatever the sweep or the budget."""
    if not (isinstance(given, str | Method) or callable(given)):
        raise InputError(
            f"The method {name} is {given!r:.60}, which names none. In an experiment file, all "
            "other options go above [methods]."
        )
    (kind, own), swept = find_method(given), request.swept
    if name == GAUSSIAN and kind is not Gaussian:
        raise InputError("gaussian is the name of the seeds' own noise; give your method another.")
    is_swept = swept in kind.model_fields and swept not in (*own, *SAMPLING)
    entries = []
    for change in [{swept: value} for value in request.sweep[swept]] if is_swept else [{}]:
        can_fit = bool(request.budget) and kind.effort not in (None, *own, *change)
        is_open = can_fit and kind.model_fields[effort := str(kind.effort)].is_required()
        start = {effort: effort_limits(kind, effort)[0]} if is_open else {}
        row = Row(label=write_call(name, change), method=kind, settings=own | change, start=start)
        _ = row.recipe  # which checks the settings, and reads a plug-in before anything runs
        for budget in [*request.budget] if can_fit else [None]:
            at = f" at {budget:g} run{'s' * (budget != 1)}" if budget and request.budget[1:] else ""
            entries.append(
                Entry(name, row, budget, change.get(swept)).with_row(label=row.label + at)
            )
    return entries


def named_by(against: Any, methods: dict[str, Any], entries: list[Entry]) -> list[Entry]:
    """By its label, by its method with any spacing, or by the name after a file's."""
    if not isinstance(against, str):
        return [entry for entry in entries if methods[entry.method] is against]

    def is_named(text: Any) -> bool:
        try:
            (name, settings), (wanted, asked) = parse_call(text), parse_call(against)
        except InputError:  # a label is any text
            return bool(text == against)
        names = (name,) if wanted in METHODS else (name, name.rpartition(".py:")[2])
        return settings == asked and wanted in names

    for found in (
        [entry for entry in entries if against in (entry.row.label, entry.method)],
        [entry for entry in entries if is_named(entry.row.label) or is_named(entry.method)],
        [e for e in entries if isinstance(given := methods[e.method], str) and is_named(given)],
    ):
        if len(names := list(dict.fromkeys(entry.method for entry in found))) > 1:
            raise InputError(f"against could mean {names[0]} or {names[1]}; name one in full.")
        if found:
            return found
    return []


def entries_of(request: Request) -> tuple[list[Entry], list[Entry]]:
    """The rows, and those of them that are the reference. It is added if it is not among them."""
    methods = dict(named(request.methods, method_name))
    entries = [x for name, given in methods.items() for x in entries_for(name, given, request)]
    if request.controls and not named_by(GAUSSIAN, methods, entries):
        entries.insert(0, replace(entries_for(GAUSSIAN, GAUSSIAN, request)[0], is_control=True))
        methods[GAUSSIAN] = GAUSSIAN
    if not (references := named_by(request.against, methods, entries)):
        *_, name = named([*methods, request.against], method_name)
        entries = [*(references := entries_for(name, request.against, request)), *entries]
    if (swept := request.swept) and swept not in SAMPLING and all(e.sweep is None for e in entries):
        known = {
            name for e in entries for name in e.row.method.model_fields.keys() - e.row.settings
        }
        choices = ", ".join([*sorted(known), *SAMPLING])
        raise InputError(
            f"No method leaves a setting {swept} open to sweep; choose from {choices}."
        )
    entries = list({entry.row.label: entry for entry in entries}.values())
    if len(entries) > MOST_ROWS:
        raise InputError(f"That makes {len(entries)} rows; compare at most {MOST_ROWS} at a time.")
    return entries, references


def reference_for(entry: Entry, references: list[Entry]) -> str:
    """Where the reference has several rows: the one at the same value and budget, or its first."""
    return max(
        references, key=lambda x: (x.sweep == entry.sweep, x.budget == entry.budget)
    ).row.label
