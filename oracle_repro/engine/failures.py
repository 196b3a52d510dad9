"""Works through batches so that a sample which fails costs nothing but itself."""

from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import starmap

from oracle_repro.engine.order import Sample
from oracle_repro.engine.plan import Arm, Plan
from oracle_repro.engine.reasons import LASTING_ERRORS, SETUP_ERRORS, reason_for
from oracle_repro.engine.store.files import key_of
from oracle_repro.engine.workers import sharing
from oracle_repro.errors import (
    BlankedError,
    ModelUnavailableError,
)
from oracle_repro.progress import Progress

HOPELESS = 10  # failures in a row, after which the rest of a row is put off

Task = tuple[Arm, list[Sample]]
Make = Callable[[Arm, list[Sample]], None]  # it must skip what is stored already


@dataclass(frozen=True)
class Loss:
    """A sample that has no image, or lacks one score."""

    model: str
    prompts: str
    method: str
    prompt: str
    seed: int
    metric: str | None  # None where it is the image that failed
    reason: str
    key: str  # the sample's name in the store
    tried: bool  # false where its row was given up before its turn
    traceback: str | None = None  # of an error in a user's own code

    def __str__(self) -> str:
        what = f"the {self.metric} score" if self.metric else "the image"
        where = f"{self.method} on {self.model}, for {self.prompt!r} at seed {self.seed}"
        return f"{what} of {where}: {self.reason}"


def tasks_for(
    arms: list[Arm], lacking: Callable[[Arm, list[Sample]], int], size: int = 1
) -> tuple[int, list[Task]]:
    """How many samples lack something, and their batches, joined while they are within `size`."""
    count, tasks = 0, list[Task]()
    for arm, batch in ((each, batch) for each in arms for batch in each.batches()):
        count += (own := lacking(arm, batch))
        if own and tasks and tasks[-1][0] is arm and len(tasks[-1][1] + batch) <= size:
            tasks[-1] = arm, tasks[-1][1] + batch
        elif own:
            tasks.append((arm, batch))
    return count, tasks


class Attempts:
    """At the images of one model, or at the scores of one metric."""

    def __init__(self, plan: Plan, metric: str | None, progress: Progress) -> None:
        self.plan, self.metric, self.progress = plan, metric, progress
        self.failed: dict[tuple[tuple[str, ...], str], tuple[Arm, Sample, list[str]]] = {}
        self.lasting: dict[tuple[tuple[str, ...], str], str | None] = {}  # with their tracebacks
        self.untried: list[Task] = []
        self.streaks: Counter[tuple[str, ...]] = Counter()  # each arm's failures in a row
        self.successes = 0

    def attempt(self, make: Make, arm: Arm, batch: list[Sample], put_off: list[Task]) -> None:
        """A batch that fails is made again one sample at a time."""
        if self.streaks[arm.name] >= HOPELESS:
            put_off.append((arm, batch))
            return
        try:
            make(arm, batch)
        except SETUP_ERRORS:
            raise
        except Exception as error:
            reason, is_blanked = reason_for(error), isinstance(error, BlankedError)
            if isinstance(error, LASTING_ERRORS) and len(batch) == 1:
                self.lasting[arm.name, batch[0].name] = getattr(error, "traceback", None)
        else:
            self.streaks[arm.name], self.successes = 0, self.successes + 1
            for sample in batch:
                self.failed.pop((arm.name, sample.name), None)
            return
        if len(batch) == 1:
            self.streaks[arm.name] += not is_blanked  # that is no sign of a row that cannot work
            self.failed.setdefault((arm.name, batch[0].name), (arm, batch[0], []))[2].append(reason)
        else:
            for sample in batch:
                self.attempt(make, arm, [sample], put_off)

    def one_round(self, make: Make, tasks: list[Task], title: str) -> list[Task]:
        """Returns what was put off, because too many samples before it had failed."""
        put_off: list[Task] = []
        self.streaks.clear()

        def locked(arm: Arm, batch: list[Sample]) -> tuple[str, Callable[[], None]]:
            name = key_of([arm.shelf.name, batch[0].name, self.metric])
            return name, partial(self.attempt, make, arm, batch, put_off)

        with closing(sharing(self.plan.store, starmap(locked, tasks), self.plan.crew.each)) as done:
            list(self.progress(done, len(tasks), title) if tasks else ())
        return put_off

    def work_through(self, make: Make, tasks: list[Task], title: str) -> list[Task]:
        """Returns what was given up."""
        left, before = self.one_round(make, tasks, title), -1
        while left and self.successes > before:
            # Neighbouring prompts can share a fault, so a row goes on in the order of its hashes.
            left.sort(key=lambda task: (task[0].row, task[1][0].name))
            before, left = self.successes, self.one_round(make, left, title)
        return left

    def run(self, make: Make, tasks: list[Task], title: str) -> None:
        self.untried = self.work_through(make, tasks, title)

    @property
    def curable(self) -> list[Task]:
        """The samples whose failure may be one of precision, each alone."""
        return [(x[0], [x[1]]) for key, x in self.failed.items() if key not in self.lasting]

    def retry(self, make: Make) -> None:
        """`make` works in a wider precision."""
        if not (tasks := self.curable):
            return
        try:
            self.work_through(make, tasks, "Retrying in a wider precision")
        except ModelUnavailableError as error:
            for arm, (sample,) in self.curable:
                self.failed[arm.name, sample.name][2].append(str(error))

    def losses(self) -> list[Loss]:
        def loss(arm: Arm, sample: Sample, reason: str, tried: bool) -> Loss:
            about = (sample.prompt.text, sample.seed, self.metric, reason, sample.name, tried)
            return Loss(
                arm.model,
                arm.prompt_set,
                arm.row,
                *about,
                self.lasting.get((arm.name, sample.name)),
            )

        given_up = "It was not tried, because its row kept failing."
        return [
            loss(arm, sample, " In a wider precision: ".join(dict.fromkeys(reasons)), True)
            for arm, sample, reasons in self.failed.values()
        ] + [loss(arm, s, given_up, False) for arm, batch in self.untried for s in batch]
