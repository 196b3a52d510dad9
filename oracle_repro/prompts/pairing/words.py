"""Finds a prompt's words in a file's name, whole or cut short."""

import re
import unicodedata
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from oracle_repro.prompts.pairing.shapes import TOKEN, Mark, Marks, letters, name_of
from oracle_repro.prompts.prompt import Prompt

SHORTEST_CUT = 8  # letters; a shorter beginning of a prompt could be chance
MOST_OWNERS = 1000  # a beginning that more prompts share is a template's


class Span(NamedTuple):
    key: str
    start: int
    end: int
    words: int


def spaced(text: str) -> str:
    """With its case and punctuation, for prompts that differ only in those."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFC", text)).strip()


class Finder:
    def __init__(self, prompts: Sequence[Prompt]) -> None:
        self.prompts, self.places = prompts, defaultdict[str, list[int]](list)
        for place, prompt in enumerate(prompts):
            self.places[letters(prompt.text)].append(place)
        self.keys = sorted(self.places)

    def beginning_with(self, key: str) -> range:
        return range(bisect_left(self.keys, key), bisect_left(self.keys, key + "\U0010ffff"))

    def spans(self, name: str) -> Iterator[Span]:
        """Each run of the name's words that is a prompt, or a long enough beginning of one."""
        tokens = list(TOKEN.finditer(name))
        for index, first in enumerate(tokens):
            key, limit = "", f"{name}/".index("/", first.start())
            for count, last in enumerate(tokens[index:], start=1):
                key += last[0]
                nearest = self.keys[min(bisect_left(self.keys, key), len(self.keys) - 1)]
                if last.end() > limit or not nearest.startswith(key):
                    break
                if nearest == key or len(key) >= SHORTEST_CUT:
                    yield Span(key, first.start(), last.end(), count)

    def exactly(self, places: frozenset[int], file: Path) -> frozenset[int]:
        """Of prompts with the same letters, the longest that stands in the name as it was typed."""
        name = spaced(file.as_posix().removesuffix(file.suffix))
        texts = {place: spaced(self.prompts[place].text) for place in places}
        best = max((text for text in texts.values() if text in name), key=len, default=None)
        return frozenset(place for place in places if best in (None, texts[place]))

    def marks(self, files: Sequence[Path]) -> Marks:
        names = {file: name_of(file) for file in files}
        longest = (
            max(self.spans(n), key=lambda s: len(s.key), default=None) for n in names.values()
        )
        spans = {file: span for file, span in zip(files, longest, strict=True) if span}
        # A script cuts all names at one length, in characters or in words.
        widest = max((span.end - span.start for span in spans.values()), default=0)
        wordiest = max((span.words for span in spans.values()), default=0)
        any_is_cut, marks = any(span.key not in self.places for span in spans.values()), {}
        for file, (key, start, end, words) in spans.items():
            keys = [key] * (key in self.places)
            if any_is_cut and max((end - start) / widest, words / wordiest) >= 0.75:
                keys = [self.keys[index] for index in self.beginning_with(key)[:MOST_OWNERS]]
            places = [place for each in keys for place in self.places[each]]
            if places:
                marks[file] = Mark(frozenset(places), names[file][:start], names[file][end:])
        return marks | dict(self.told_apart(marks))

    def told_apart(self, marks: Marks) -> Iterator[tuple[Path, Mark]]:
        """Prompts that differ only in case or punctuation, where the names have kept those."""
        alike = defaultdict(list)
        for file, mark in marks.items():
            alike[mark.owners].append(file)
        for owners, files in alike.items():
            if len(owners) > 1 and len({letters(self.prompts[n].text) for n in owners}) == 1:
                exact = {file: self.exactly(owners, file) for file in files}
                if frozenset().union(*exact.values()) == owners:
                    yield from ((file, marks[file]._replace(owners=exact[file])) for file in files)
