"""Works through batches so that a sample which fails costs nothing but itself."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import starmap

from oracle_repro.engine.plan import Arm, Sample
from oracle_repro.engine.store import Store
from oracle_repro.engine.store.files import key_of
from oracle_repro.engine.workers import share
from oracle_repro.errors import (
    BlankedError,
    MissingExtraError,
    ModelUnavailableError,
    OracleError,
    PluginError,
    StoreError,
    UnsupportedPipelineError,
)
from oracle_repro.plugins.blame import in_brief
from oracle_repro.progress import Progress

# These are faults of the set-up, which the next sample would meet as well.
SETUP_ERRORS = (StoreError, ModelUnavailableError, MissingExtraError)
LASTING_ERRORS = (PluginError, UnsupportedPipelineError, BlankedError)  # no precision mends these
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


def reason_for(error: Exception) -> str:
    """Only text is kept, since a traceback would keep the failed pass's tensors alive."""
    return " ".join(str(error).split()) if isinstance(error, OracleError) else f"{in_brief(error)}."


class Attempts:
    """At the images of one model, or at the scores of one metric."""

    def __init__(self, store: Store, metric: str | None) -> None:
        self.store, self.metric = store, metric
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

    def one_round(self, make: Make, tasks: Iterable[Task]) -> list[Task]:
        """Returns what was put off, because too many samples before it had failed."""
        put_off: list[Task] = []
        self.streaks.clear()

        def locked(arm: Arm, batch: list[Sample]) -> tuple[str, Callable[[], None]]:
            name = key_of([arm.shelf.name, batch[0].name, self.metric])
            return name, partial(self.attempt, make, arm, batch, put_off)

        share(self.store, starmap(locked, tasks))
        return put_off

    def work_through(self, make: Make, tasks: Iterable[Task]) -> list[Task]:
        """Returns what was given up."""
        left, before = self.one_round(make, tasks), -1
        while left and self.successes > before:
            # Neighbouring prompts can share a fault, so a row goes on in the order of its hashes.
            left.sort(key=lambda task: (task[0].row, task[1][0].name))
            before, left = self.successes, self.one_round(make, left)
        return left

    def run(self, make: Make, tasks: Iterable[Task]) -> None:
        self.untried = self.work_through(make, tasks)

    @property
    def curable(self) -> list[Task]:
        """The samples whose failure may be one of precision, each alone."""
        return [(x[0], [x[1]]) for key, x in self.failed.items() if key not in self.lasting]

    def retry(self, make: Make, progress: Progress) -> None:
        """`make` works in a wider precision."""
        if not (tasks := self.curable):
            return
        try:
            self.work_through(make, progress(tasks, len(tasks), "Retrying in a wider precision"))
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
