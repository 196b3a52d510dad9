"""From a folder and a list of prompts to pairs, or to an error that names what prevents them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from oracle_repro.errors import InputError, check_integer, choose
from oracle_repro.prompts.pairing.captions import Captions, by_captions, read_captions
from oracle_repro.prompts.pairing.case import COLUMN, RULES, Case
from oracle_repro.prompts.pairing.evidence import Evidence, Misordered, Unclear
from oracle_repro.prompts.pairing.listing import Listing, counted, list_images
from oracle_repro.prompts.prompt import Prompt
from oracle_repro.prompts.registry import PROMPT_SETS, load_prompts

ADVICE = "To settle it, correct the names, or add a metadata.jsonl with each file_name and text."
BY_ORDER = " If the images really are in the prompts' order, pass --pair-by order."
NO_CAPTIONS, NO_RULE = by_captions(Captions(), None), "with no prompts"


class NoPrompts(InputError):
    """None were given, and the folder has none of its own."""


@dataclass(frozen=True)
class Pairing:
    folder: Path
    files: list[Path]
    prompts: list[Prompt]  # one for each file
    rule: str
    left_out: list[str]

    def describe(self) -> Iterator[str]:
        """The rule, the first and the last pair, and what was left out."""
        prompts = counted(len({prompt.meaning for prompt in self.prompts}), "prompt")
        images = counted(len(self.files), "image")
        if self.rule == NO_RULE:
            yield from [f"{self.folder}: {images}, {NO_RULE}.", *self.left_out]
            return
        yield f"{self.folder}: {images} of {prompts}, paired {self.rule}."
        for end in dict.fromkeys([0, len(self.files) - 1]):
            name = self.files[end].relative_to(self.folder).as_posix()
            yield f"  {name!r} is for {self.prompts[end].text!r}"
        yield from (f"  {line}" for line in self.left_out)


@dataclass(frozen=True)
class Pairer:
    """The user's options, which are the same for every folder."""

    per_prompt: int | None = None
    rule: str | None = None  # in place of the one that the evidence supports
    column: str | None = None  # of the folder's metadata
    no_order: str = ""  # why the prompts' order says nothing of the images, if that is so

    def settle(self, listing: Listing, prompts: Sequence[Prompt], stated: Evidence) -> Pairing:
        chosen = Case(listing, prompts, stated, self.per_prompt, self.no_order).choose(self.rule)
        places, files = zip(*chosen.pairs(), strict=True)
        if len(set(listing.aside) - set(files)) > len(files) and not (
            self.rule or chosen.is_stated
        ):
            raise Misordered(
                "Most images are in subfolders beside others; name the folder to score."
            )
        paths, own = [listing.folder / file for file in files], [prompts[n] for n in places]
        return Pairing(listing.folder, paths, own, chosen.rule, listing.left_out(files))

    def against(self, listing: Listing, prompts: Sequence[Prompt], captions: Captions) -> Pairing:
        """A folder's own list of prompts, by its ids or its order, is evidence like captions."""
        pairer = self
        if captions.unnamed and not captions.of_image and captions.unnamed != prompts:
            try:
                own = Pairer(self.per_prompt).settle(listing, captions.unnamed, NO_CAPTIONS)
            except Unclear:
                pairer = replace(self, no_order="Its own metadata has prompts that do not fit it.")
            else:
                for file, prompt in zip(own.files, own.prompts, strict=True):
                    captions.add("by its own metadata", file.relative_to(own.folder), [prompt])
        return pairer.settle(listing, prompts, by_captions(captions, prompts))

    def by_group(self, listing: Listing, prompts: Sequence[Prompt]) -> Pairing | None:
        """Where the subfolders are named after the prompts' groups, each is paired by itself."""
        groups = dict.fromkeys(prompt.group or "" for prompt in prompts)
        if len(groups) < 2 or {file.parts[0] for file in listing.files} != groups.keys():
            return None
        own = ([prompt for prompt in prompts if prompt.group == group] for group in groups)
        try:
            parts = list(map(self.pair, (listing.folder / group for group in groups), own))
        except InputError:
            return None  # a numbering may run on through all of them
        rule = " and ".join(dict.fromkeys(part.rule for part in parts)) + ", within each group"
        files, paired = ([x for p in parts for x in getattr(p, n)] for n in ("files", "prompts"))
        return Pairing(listing.folder, files, paired, rule, listing.left_out())

    def captions(self, listing: Listing, is_needed: bool) -> Captions:
        try:
            is_read = is_needed or self.rule in (None, "captions")
            return read_captions(listing, self.column) if is_read else Captions()
        except InputError as error:
            advice = " To pair without it, give --prompts and a rule with --pair-by."
            raise InputError(f"{error}{advice}") from None

    def pair(self, folder: Path, prompts: Sequence[Prompt] | None) -> Pairing:
        """Without `prompts`, they are those of the folder's own metadata or captions."""
        listing = list_images(folder, (prompt.text for prompt in prompts or ()))
        captions = self.captions(listing, prompts is None)
        try:
            if prompts := prompts or (None if captions.of_image else captions.unnamed):
                return self.by_group(listing, prompts) or self.against(listing, prompts, captions)
            if captions.of_image:
                own = [replace(prompt, file_name=None) for prompt in captions.prompts]
                return self.settle(listing, own, by_captions(captions, None))
            if captions.doubts:
                raise Unclear(*captions.doubts)
        except Unclear as error:
            heading = f"Cannot tell which prompt each image in {folder} is for."
            lines = [f"  {line}" for line in [*error.args, *listing.left_out()]]
            advice = ADVICE + BY_ORDER * (not (self.rule or isinstance(error, Misordered)))
            raise InputError("\n".join([heading, *lines, advice])) from None
        raise NoPrompts(f"{folder} has no metadata.jsonl or caption files, so give --prompts.")


def unprompted(folder: Path) -> Pairing:
    """For metrics that read no prompt. Each image then counts as a draw of its own."""
    listing = list_images(folder)
    if not (files := [folder / file for file in listing.files]):
        raise InputError(f"{folder} holds only contact sheets.")
    prompts = [Prompt(f"(image {number})") for number in range(1, len(files) + 1)]
    return Pairing(folder, files, prompts, NO_RULE, listing.left_out())


def pair_folders(
    folders: Sequence[Path],
    source: str | None,
    per_prompt: int | None,
    rule: str | None,
    column: str | None,
) -> list[Pairing]:
    """`source` is what `load_prompts` takes."""
    if per_prompt is not None:
        check_integer("per-prompt", per_prompt, 1, 10**6)
    if rule is not None and not rule.startswith(COLUMN):
        choose("rule to pair by", rule, RULES | {f"{COLUMN}NAME": ""})
    prompts, pairer = None, Pairer(per_prompt, rule, column)
    if source is not None:
        prompts = load_prompts(source, column=column)
        if source.lower() not in PROMPT_SETS and Path(source).expanduser().is_dir():
            reason = "The names lack the prompts' ids, and a folder of prompts has no order."
            pairer = replace(pairer, no_order=reason)
    return [pairer.pair(folder, prompts) for folder in folders]


def has_own_records(folder: Path, column: str | None) -> bool:
    """Whether its metadata has GenEval's record for each of its prompts."""
    captions = read_captions(list_images(folder), column)
    own = captions.prompts or captions.unnamed
    return bool(own) and all(prompt.spec for prompt in own)
