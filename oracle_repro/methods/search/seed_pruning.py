"""Progressive Seed Pruning (arXiv 2607.21591): start many seeds, and drop the worst early."""

from pydantic import Field

from oracle_repro.methods.job import Job, Outcome
from oracle_repro.methods.search.race import Race, too_few_steps
from oracle_repro.methods.search.scored import ScoredSearch


class SeedPruning(ScoredSearch):
    """2n seeds run a quarter of the way, n run to half of it, and n / 2 finish: n runs in all."""

    id, effort, chooses = "seed-pruning", "n", True
    requires = ("steps",)

    n: int = Field(default=4, ge=1, le=1000)

    def refusal(self, job: Job) -> str | None:
        return too_few_steps(job)

    def passes(self, steps: int, branches: int) -> float:
        return (self.n - 1) * steps * branches

    def run(self, job: Job) -> Outcome:
        race, metric, running = Race(job, 2 * self.n), self.metric(job), 2 * self.n
        for share in (0.25, 0.5):
            if running > 1:
                race.run_to(share)
                race.keep(
                    running := running // 2, job.scorers.score(race.trajectory.preview(), metric)
                )
        if running == 1:
            return race.outcome()
        images = race.trajectory.finish()
        finalists = race.rows.tolist()
        race.keep(1, job.scorers.score(images, metric))
        return race.outcome([images[finalists.index(row)] for row in race.rows.tolist()])
