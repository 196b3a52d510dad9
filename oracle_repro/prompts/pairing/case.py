"""Chooses the one rule that pairs a whole folder, and stops if any other evidence disagrees."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from oracle_repro.prompts.pairing.evidence import Evidence, Unclear
from oracle_repro.prompts.pairing.file_names import by_file_name
from oracle_repro.prompts.pairing.ids import are_positions, by_id, ids_of
from oracle_repro.prompts.pairing.listing import Listing, some
from oracle_repro.prompts.pairing.numbering import by_numbering, by_order, miscount
from oracle_repro.prompts.pairing.shapes import Marks, letters, name_of, odd_names
from oracle_repro.prompts.pairing.words import Finder
from oracle_repro.prompts.prompt import Prompt

# What a user can ask for, and where a case has that evidence.
RULES = {"file-name": "file_names", "captions": "captions", "id": "ids", "words": "words"}
RULES |= {"order": "order"}


@dataclass(frozen=True)
class Case:
    """One folder, with the prompts that its images must be for."""

    listing: Listing
    prompts: Sequence[Prompt]
    captions: Evidence
    per_prompt: int | None
    has_order: bool  # the prompts of a folder come in an order that no one chose

    @cached_property
    def file_names(self) -> Evidence:
        return by_file_name(self.listing, self.prompts)

    @cached_property
    def word_marks(self) -> Marks:
        return Finder(self.prompts).marks(self.listing.files)

    @cached_property
    def words(self) -> Evidence:
        owners = {file: mark.owners for file, mark in self.word_marks.items()}
        rule, lack = "by the prompt's words in each name", "have no prompt's words in their names"
        return Evidence(rule, lack, owners, oddities=odd_names(self.word_marks, across=True))

    def is_telling(self, file: Path) -> bool:
        """A prompt such as "42" or "A" is in many a name by chance."""
        return sum(map(str.isalpha, self.prompts[min(self.words.owners[file])].text)) > 2

    @cached_property
    def is_worded(self) -> bool:
        """Whether every name has a prompt's words, though those may fit several prompts."""
        found = self.words.owners
        is_whole = len(found) == len(self.listing.files) and not self.words.oddities
        return is_whole and any(map(self.is_telling, found))

    @cached_property
    def names(self) -> dict[Path, str]:
        """Without the prompts' words, among which there may be numbers."""
        if self.is_worded:
            return {file: f"{m.before} {m.after}" for file, m in self.word_marks.items()}
        return {file: name_of(file) for file in self.listing.files}

    @cached_property
    def ids(self) -> Evidence:
        return by_id(self.names, ids_of(self.prompts))

    @property
    def order(self) -> Evidence:
        return by_order(self.listing.files, len(self.prompts), self.per_prompt)

    def numbering(self) -> Evidence:
        images, prompts = len(self.listing.files), len(self.prompts)
        if prompts == 1:
            if images != (self.per_prompt or 1):
                raise Unclear(miscount(images, prompts, self.per_prompt))
            return replace(self.order, rule="with the only prompt")
        if not self.has_order:
            raise Unclear("The names lack the prompts' ids, and a folder of prompts has no order.")
        # The words will show whether a guess at the images in a row is right.
        per_prompt = self.per_prompt or (images // prompts if self.is_worded else None)
        return by_numbering(self.names, prompts, per_prompt)

    def faults(self, evidence: Evidence) -> list[str]:
        return list(evidence.faults(self.listing.files, self.prompts))

    def disagrees(self, other: Evidence, chosen: Evidence, file: Path) -> bool:
        theirs, own = other.owners[file], chosen.owners.get(file)
        if not (theirs and own) or theirs & own:
            return False
        prompt = self.prompts[min(own)]
        if other is self.words:  # a caption may say more than the name does
            is_part = letters(self.prompts[min(theirs)].text) in letters(prompt.text)
            return self.is_telling(file) and not (is_part and chosen.is_stated)
        return all(self.prompts[place].meaning != prompt.meaning for place in theirs)

    def objections(self, chosen: Evidence, others: list[Evidence]) -> Iterator[str]:
        """Where other evidence gives an image another prompt. Even one image is enough."""
        for other in others:
            for file in (f for f in other.owners if self.disagrees(other, chosen, f)):
                own, theirs = (self.prompts[min(x.owners[file])].text for x in (chosen, other))
                name = some([file])
                yield f"{name} is for {own!r} {chosen.rule}, but for {theirs!r} {other.rule}."
                yield "--pair-by can say which rule is right."
                return

    def last_resort(self, stated: list[Evidence]) -> Evidence:
        """The numbering. If that fails, the faults are those of the rule that came nearest."""
        half = len(self.prompts) / 2
        near = stated or [x for x in (self.ids, self.words) if len(x.covered) > half]
        try:
            if not stated:
                return self.numbering()
        except Unclear:
            if not near:
                raise
        raise Unclear(*self.faults(near[0]))

    def settle(self) -> Evidence:
        if self.captions.doubts:
            raise Unclear(*self.faults(self.captions))
        stated = [each for each in (self.file_names, self.captions) if each.owners]
        others = [*stated, self.words]
        if chosen := next((each for each in stated if not self.faults(each)), None):
            pass
        elif chosen := next((x for x in (self.ids, self.words) if not self.faults(x)), None):
            others += [] if self.faults(self.ids) else [self.ids]
        else:
            chosen = self.last_resort(stated)
            # A few numbers are ids by chance. Where most are, the numbering may be none.
            is_likely = len(self.ids.owners) > len(self.listing.files) / 2
            others += [self.ids] if is_likely and not are_positions(ids_of(self.prompts)) else []
        if objections := list(self.objections(chosen, others)):
            raise Unclear(*objections)
        return chosen

    def follow(self, rule: str) -> Evidence:
        """The user's choice, which no other evidence and no odd name overrules."""
        chosen: Evidence = replace(getattr(self, RULES[rule]), oddities=[])
        if faults := chosen.doubts or self.faults(chosen):
            raise Unclear(*faults)
        return chosen

    def choose(self, rule: str | None) -> Evidence:
        chosen = self.follow(rule) if rule else self.settle()
        counts = Counter(chosen.owners.values())
        for file, places in () if chosen.means_all else chosen.owners.items():
            if self.per_prompt and counts[places] != self.per_prompt * len(places):
                raise Unclear(
                    f"The prompt of {some([file])} has {counts[places]} of the images, "
                    f"but --per-prompt is {self.per_prompt}."
                )
        return chosen
