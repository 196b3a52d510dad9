"""All that a store holds of one row: its samples, and their scores."""

import json
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL.Image import Image

from oracle_repro.engine.store.editions import Editions
from oracle_repro.engine.store.files import Files, Record, key_of
from oracle_repro.engine.store.format1 import EDITION, Format1
from oracle_repro.engine.store.samples import Stored, prompt_name, read_record, write_sample
from oracle_repro.engine.store.scores import Logs, Scored, subject_of

if TYPE_CHECKING:
    from torch import Tensor

BULKY = ("key", "settings", "trace")  # of a record; they stay on the disk


class Shelf:
    """Each file is read once. `look_again` finds what other workers have added since."""

    def __init__(
        self, files: Files, former: Format1, fields: Record, settings: Record, code: str
    ) -> None:
        self.files, self.former, self.settings, self.code = files, former, settings, code
        self.fields, self.name = json.loads(json.dumps(fields)), key_of(fields)[:32]
        self.folder = files.root / "rows" / self.name
        held: dict[str, dict[str, Any]] = defaultdict(dict)
        self.old = former.of_row(self.fields, settings)
        for old in self.old:
            name = f"{prompt_name(old.prompt)}-{old.record['seed']}"
            held[old.record["code"]][name] = partial(former.checked, old)
        for path in self.folder.glob("*/[!.]*.png"):
            held[path.parent.name][path.stem] = partial(self.read, path)
        self.samples: Editions[Stored] = Editions(files, [self.fields], code, dict(held))
        self.logs = Logs(files, self.folder / "scores")
        self.logs.catch_up()
        self._scores: dict[tuple[str, str], Editions[Scored]] = {}

    def keep(self, path: Path, record: Record) -> Stored:
        place = record["code"], f"{record['name']}.png"
        if record["key"] != self.fields or place != path.parts[-2:]:
            raise ValueError("another sample's file")
        then, now = record["settings"], self.settings
        record["changed"] = [k for k in then.keys() & now.keys() if then[k] not in (None, now[k])]
        details = record["details"].items()  # a search's success is kept; lists stay on the disk
        record["details"] = {name: x for name, x in details if isinstance(x, int | float | str)}
        return Stored(path, {name: value for name, value in record.items() if name not in BULKY})

    def read(self, path: Path) -> Stored | None:
        with self.files.checking(path):
            return self.keep(path, read_record(self.files, path))
        return None

    def look_again(self, name: str) -> Stored | None:
        if self.samples.get(name) is None:
            self.samples.held[self.code][name] = self.read(self.folder / self.code / f"{name}.png")
        return self.samples.get(name)

    def add(self, name: str, image: Image, noise: "Tensor", about: Record) -> None:
        record = {"key": self.fields, "settings": self.settings, "name": name, "code": self.code}
        path = self.folder / self.code / f"{name}.png"
        record = write_sample(self.files, path, image, noise, record | about)
        self.samples.held[self.code][name] = self.keep(path, record)

    def edition(self, edition: str) -> list[Stored]:
        found = (self.samples.read(edition, name) for name in sorted(self.samples.held[edition]))
        return [sample for sample in found if sample]

    def scores(self, fields: Record, code: str) -> Editions[Scored]:
        """By the metric that has these fields, and today this fingerprint."""
        if (key := (subject := subject_of(fields), code)) not in self._scores:
            held = self.logs.held[subject]
            if self.old:
                held[EDITION] = {s.id: partial(self.former.score, fields, s) for s in self.old}
            self._scores[key] = Editions(self.files, [self.fields, fields], code, held)
        return self._scores[key]
