"""Keeps a folder's scores, under all that they depend on. It may be deleted at any time."""

from collections.abc import Callable, Sequence
from pathlib import Path

from oracle_repro.downloads.fetch import cache_folder
from oracle_repro.engine.store.files import Files, Record, key_of
from oracle_repro.engine.store.scores import Logs, Scored, subject_of
from oracle_repro.errors import StoreError, warn
from oracle_repro.fingerprint import fingerprint, once
from oracle_repro.metrics.base import Metric, Rows
from oracle_repro.plugins.ownership import is_built_in


class Cache:
    """Of one metric. Each folder has its own logs, so that a call reads only what it may need."""

    def __init__(self, metric: Metric, folders: Sequence[Path]) -> None:
        self.is_kept = is_built_in(type(metric))  # a user's own code may have changed
        self.code = fingerprint(metric.sources) if self.is_kept else once()
        self.fields: Record = {"identity": metric.identity(), "dtype": str(metric.dtype)}
        self.fields |= {"device": metric.device.type}
        files, own = Files(cache_folder() / "scores"), key_of([self.fields, self.code])[:16]
        self.logs = {
            folder: Logs(files, files.root / key_of(str(folder.resolve()))[:16] / own)
            for folder in folders
        }
        self.rows: dict[str, Scored] = {}
        self.catch_up()

    def catch_up(self) -> None:
        for logs in self.logs.values():
            logs.catch_up()
            self.rows |= logs.held[subject_of(self.fields)].get(self.code, {})

    def add(self, folder: Path, rows: dict[str, Rows], scale: float) -> None:
        self.rows |= {key: Scored(row, scale) for key, row in rows.items()}
        try:
            if self.is_kept:
                self.logs[folder].add(self.fields, self.code, rows, {"scale": scale})
        except StoreError:
            self.is_kept = False
            warn(
                f"Cannot write in {cache_folder()}, so these scores are not kept; free some space, "
                "or set ORACLE_REPRO_CACHE to another folder.",
                UserWarning,
            )

    def has(self, inputs: object) -> bool:
        return key_of(inputs) in self.rows

    def remember(self, folder: Path, inputs: object, compute: Callable[[], Rows]) -> Rows:
        """A result of the whole folder, which follows from `inputs` and the code."""
        if (key := key_of(inputs)) not in self.rows:
            self.add(folder, {key: compute()}, 1)
        return self.rows[key].values.astype(float)
