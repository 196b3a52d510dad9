"""What a run has had to do."""

from collections.abc import Callable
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

    def note(self, audits: list[Audit]) -> None:
        """They are said at once, since making a row again can take days."""
        self.audits += audits
        for audit in audits:
            if not (audit.agrees and (audit.metric or audit.is_routine)):
                self.say(str(audit))
