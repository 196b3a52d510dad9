"""Chooses the one rule that pairs a whole folder, and stops if any other evidence disagrees."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from oracle_repro.prompts.pairing.evidence import Evidence, Misordered, Unclear
from oracle_repro.prompts.pairing.file_names import by_file_name
from oracle_repro.prompts.pairing.ids import are_positions, by_id, ids_of, other_id_columns
from oracle_repro.prompts.pairing.listing import Listing, some
from oracle_repro.prompts.pairing.numbering import by_numbering, by_order, miscount
from oracle_repro.prompts.pairing.shapes import Marks, letters, name_of, odd_names
from oracle_repro.prompts.pairing.words import Finder
from oracle_repro.prompts.prompt import Prompt

# What a user can ask for, and where a case has that evidence.
RULES = {"file-name": "file_names", "captions": "captions", "id": "ids", "words": "words"}
RULES |= {"order": "order"}
COLUMN = "column:"  # before the name of another column that holds the ids


@dataclass(frozen=True)
class Case:
    """One folder, with the prompts that its images must be for."""

    listing: Listing
    prompts: Sequence[Prompt]
    captions: Evidence
    per_prompt: int | None
    no_order: str = ""  # why the prompts' order says nothing of the images, if that is so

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

    def ids_in(self, column: str) -> Evidence:
        return by_id(self.names, ids_of(self.prompts, column), f"column {column!r}")

    @property
    def order(self) -> Evidence:
        return by_order(self.listing.files, len(self.prompts), self.per_prompt)

    def numbering(self) -> Evidence:
        images, prompts = len(self.listing.files), len(self.prompts)
        if prompts == 1:
            if images != (self.per_prompt or 1):
                raise Unclear(miscount(images, prompts, self.per_prompt))
            return replace(self.order, rule="with the only prompt")
        if self.no_order:
            raise Unclear(self.no_order)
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

    def unopposed(self, chosen: Evidence, others: list[Evidence]) -> Evidence:
        """It is enough that other evidence gives one image another prompt."""
        for other in others:
            for file in (f for f in other.owners if self.disagrees(other, chosen, f)):
                own, theirs = (self.prompts[min(x.owners[file])].text for x in (chosen, other))
                raise Unclear(
                    f"{some([file])} is for {own!r} {chosen.rule}, but for {theirs!r} "
                    f"{other.rule}.",
                    f"--pair-by can say which is right: {', '.join(RULES)} or {COLUMN}NAME.",
                )
        return chosen

    def settle(self) -> Evidence:
        """The first evidence that pairs every image, or else the numbering."""
        if self.captions.doubts:
            raise Unclear(*self.faults(self.captions))
        stated = [each for each in (self.file_names, self.captions) if each.owners]
        whole = [each for each in (*stated, self.ids, self.words) if not self.faults(each)]
        if whole and whole[0].is_stated:  # which outweighs a number in a name
            return self.unopposed(whole[0], [*stated, self.words])
        columns = map(self.ids_in, other_id_columns(self.prompts))
        spare = [each for each in columns if not self.faults(each)]
        # Every name may have a prompt's words, and a number that happens to be in some column.
        rivals = [*stated, self.words, *whole, *([] if self.is_worded else spare)]
        if whole:
            return self.unopposed(whole[0], rivals)
        if partial := [x for x in stated if not x.owners.keys() >= set(self.listing.files)]:
            raise Unclear(*self.faults(partial[0]))
        try:
            chosen = self.numbering()
        except Unclear as failure:
            if spare:
                return self.unopposed(spare[0], rivals)
            raise self.nearest_miss(stated, failure) from None
        # A few numbers are ids by chance. Where most are, the numbering may be none.
        if 2 * len(self.ids.owners) > len(chosen.owners) and not are_positions(
            ids_of(self.prompts)
        ):
            rivals.append(self.ids)
        return self.unopposed(chosen, rivals)

    def nearest_miss(self, stated: list[Evidence], of_numbering: Unclear) -> Unclear:
        """The faults of the rule that came nearest say best what is wrong."""
        if runs := self.listing.repeating_subfolders(len(self.prompts)):
            return Misordered(
                f"The subfolders {some(runs, 3)} have the same names in them. If each is a method, "
                "name each as a folder to score. If each is a seed, call them seed0, seed1, etc."
            )
        half = len(self.prompts) / 2
        near = stated or [each for each in (self.ids, self.words) if len(each.covered) > half]
        return Unclear(*self.faults(near[0])) if near else of_numbering

    def follow(self, rule: str) -> Evidence:
        """The user's choice, which no other evidence and no odd name overrules."""
        column = rule.removeprefix(COLUMN).strip().lower().replace(" ", "_")
        found = getattr(self, RULES[rule]) if rule in RULES else self.ids_in(column)
        chosen: Evidence = replace(found, oddities=[])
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
