"""From a folder and a list of prompts to pairs, or to an error that names what prevents them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from oracle_repro.errors import InputError, check_integer, choose
from oracle_repro.prompts.pairing.captions import Captions, by_captions, read_captions
from oracle_repro.prompts.pairing.case import RULES, Case
from oracle_repro.prompts.pairing.evidence import Unclear
from oracle_repro.prompts.pairing.listing import counted, list_images
from oracle_repro.prompts.prompt import Prompt
from oracle_repro.prompts.registry import PROMPT_SETS, load_prompts

ADVICE = (
    "To settle it, correct those files, or add a metadata.jsonl with each image's file_name and "
    "text. If the images really are in the prompts' order, pass --pair-by order."
)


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
        yield f"{self.folder}: {images} of {prompts}, paired {self.rule}."
        for end in dict.fromkeys([0, len(self.files) - 1]):
            name = self.files[end].relative_to(self.folder).as_posix()
            yield f"  {name!r} is for {self.prompts[end].text!r}"
        yield from (f"  {line}" for line in self.left_out)


def pair_up(
    folder: Path,
    prompts: Sequence[Prompt] | None,
    per_prompt: int | None = None,
    rule: str | None = None,
    column: str | None = None,
    has_order: bool = True,
) -> Pairing:
    """Without `prompts`, they are those of the folder's own metadata or captions."""
    listing = list_images(folder, (prompt.text for prompt in prompts or ()))
    is_read = prompts is None or rule in (None, "captions")
    captions = read_captions(listing, column) if is_read else Captions()
    if prompts is None and not (captions.of_image or captions.doubts):
        prompts = captions.unnamed
        if not prompts:
            raise InputError(f"{folder} has no metadata.jsonl or caption files, so give --prompts.")
    stated = by_captions(captions, prompts)
    prompts = prompts or [replace(prompt, file_name=None) for prompt in captions.prompts]
    try:
        if not prompts:
            raise Unclear(*captions.doubts)
        chosen = Case(listing, prompts, stated, per_prompt, has_order).choose(rule)
    except Unclear as error:
        heading = f"Cannot tell which prompt each image in {folder} is for."
        lines = [f"  {line}" for line in [*error.args, *listing.left_out()]]
        raise InputError("\n".join([heading, *lines, *[ADVICE] * (not rule)])) from None
    places, files = zip(*chosen.pairs(), strict=True)
    paths, own = [folder / file for file in files], [prompts[place] for place in places]
    return Pairing(folder, paths, own, chosen.rule, listing.left_out(files))


def pair_folders(
    folders: Sequence[Path],
    source: str | None,
    per_prompt: int | None,
    rule: str | None,
    column: str | None,
) -> list[Pairing]:
    """`source` is what `load_prompts` takes. `rule` is one of `RULES`, in place of the evidence."""
    if per_prompt is not None:
        check_integer("per-prompt", per_prompt, 1, 10**6)
    if rule is not None:
        choose("rule to pair by", rule, RULES)
    prompts = None if source is None else load_prompts(source, column=column)
    has_order = not source or source.lower() in PROMPT_SETS or Path(source).expanduser().is_file()
    return [pair_up(folder, prompts, per_prompt, rule, column, has_order) for folder in folders]


def has_own_records(folder: Path, column: str | None) -> bool:
    """Whether its metadata has GenEval's record for each of its prompts."""
    captions = read_captions(list_images(folder), column)
    own = captions.prompts or captions.unnamed
    return bool(own) and all(prompt.spec for prompt in own)
