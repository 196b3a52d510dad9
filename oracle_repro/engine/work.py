"""What a run has had to do."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from oracle_repro.engine.audit import Audit
from oracle_repro.engine.failures import Loss
from oracle_repro.progress import Progress, Say, silently


@dataclass
class Work:
    """The first three are where it shows what happens on its way. By default, nowhere."""

    progress: Progress = silently
    say: Say = lambda line: None
    will_load: Callable[[], object] = lambda: None  # called before any network is loaded
    images: int = 0  # these two count what the store lacked
    scores: int = 0
    audits: list[Audit] = field(default_factory=list)
    losses: list[Loss] = field(default_factory=list)  # what it lacks still

    def forget_losses(self, metrics: Collection[str]) -> None:
        """Before a further run, which tries those samples again and so counts them anew."""
        self.images -= sum(loss.metric is None for loss in self.losses)
        self.scores = max(0, self.scores - sum(loss.metric in metrics for loss in self.losses))
        self.losses.clear()

    def note(self, audits: list[Audit]) -> None:
        """They are said at once, since making a row again can take days."""
        self.audits += audits
        for audit in audits:
            if not (audit.agrees and (audit.metric or audit.is_routine)):
                self.say(str(audit))
