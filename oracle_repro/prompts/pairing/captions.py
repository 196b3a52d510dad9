"""The prompts that a folder's own files give its images: metadata, and caption files."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath

from oracle_repro.errors import InputError
from oracle_repro.prompts.files import CAPTIONS, read_one, read_prompts
from oracle_repro.prompts.pairing.evidence import Evidence, Owners
from oracle_repro.prompts.pairing.file_names import parts_of
from oracle_repro.prompts.pairing.listing import Listing, some
from oracle_repro.prompts.pairing.shapes import letters
from oracle_repro.prompts.prompt import Prompt

METADATA = ("metadata.jsonl", "metadata.csv")  # as in Hugging Face's image folders, and GenEval
ONE_PROMPT = "prompt.txt"  # in the subfolder of that prompt's images


@dataclass
class Captions:
    rule: str = ""
    of_image: dict[Path, list[Prompt]] = field(default_factory=dict)
    doubts: list[str] = field(default_factory=list)
    unnamed: list[Prompt] = field(default_factory=list)  # of metadata that names no image

    @property
    def prompts(self) -> list[Prompt]:
        return [prompt for own in self.of_image.values() for prompt in own]

    def add(self, rule: str, file: Path, own: list[Prompt]) -> None:
        self.rule, first = self.rule or rule, self.of_image.setdefault(file, own)
        if first is not own and letters(first[0].text) != letters(own[0].text) and not self.doubts:
            both = some([first[0].text, own[0].text])
            self.doubts.append(f"Two files give {some([file])} different captions: {both}.")


def read_metadata(path: Path, column: str | None) -> list[Prompt]:
    try:
        return read_prompts(path, column)
    except InputError:
        with suppress(InputError):  # the column may be one of --prompts alone
            return read_prompts(path)
        raise


def from_json(path: Path) -> list[Prompt]:
    """A .json file beside images may hold anything, so it counts only where it names a prompt."""
    for column in ("prompt", "caption", "text") if path.is_file() else ():
        with suppress(InputError):
            return read_prompts(path, column)
    return []


def add_rows(captions: Captions, listing: Listing, path: Path, rows: list[Prompt]) -> None:
    """Each row's `file_name` starts at the metadata's own folder, which may be the one above."""
    root, start = listing.folder.resolve().parts, path.parent.resolve().parts
    if path.is_relative_to(listing.folder):  # where a subfolder is a link, its name counts
        start = (*root, *path.parent.relative_to(listing.folder).parts)
    found, absent = defaultdict(list), []
    for row in rows:
        name = PureWindowsPath(row.file_name or "")
        parts = Path(row.file_name or "").resolve().parts if name.root else (*start, *name.parts)
        if not row.file_name or (start != root and parts[: len(root)] != root):
            continue
        inner = Path(*parts[len(root) :])
        if file := listing.find(inner, parts_of(inner.as_posix())):
            found[file].append(row)
        else:
            absent.append(row.file_name)
    for file, own in found.items():
        captions.add(f"by {path.name}", file, own)
    if absent:
        captions.doubts.append(f"{path.name} names images that are missing: {some(absent)}.")


def read_captions(listing: Listing, column: str | None) -> Captions:
    folder, captions = listing.folder, Captions()
    shared: dict[Path, tuple[str, Prompt]] = {}  # by subfolder, the prompt of all its images
    for inner in dict.fromkeys(above for file in listing.files for above in file.parents):
        for path in (path for name in METADATA if (path := folder / inner / name).is_file()):
            rows = read_metadata(path, column)
            if any(row.file_name for row in rows):
                add_rows(captions, listing, path, rows)
            elif rows[1:]:
                captions.unnamed += rows
            else:
                shared[inner] = path.name, rows[0]
        if rows := from_json(path := folder / inner / "metadata.json"):
            if any(row.file_name for row in rows):
                add_rows(captions, listing, path, rows)
            elif inner.parts and not rows[1:]:
                shared.setdefault(inner, (path.name, rows[0]))
        if inner.parts and inner not in shared and (folder / inner / ONE_PROMPT).is_file():
            shared[inner] = ONE_PROMPT, read_one(folder / inner / ONE_PROMPT)
    for file in listing.files:
        for name, prompt in [shared[inner] for inner in file.parents if inner in shared][:1]:
            captions.add(f"by each folder's {name}", file, [prompt])
        names = (name + ending for name in (file.stem, file.name) for ending in CAPTIONS)
        for path in (path for name in names if (path := folder / file.parent / name).is_file()):
            captions.add("by the caption file beside each", file, [read_one(path)])
        if len(rows := from_json(folder / file.with_suffix(".json"))) == 1:
            captions.add("by the .json file beside each", file, rows)
    for path in () if captions.of_image else (folder.resolve().parent / n for n in METADATA):
        with suppress(InputError, OSError):  # it need not be about this folder at all
            add_rows(captions, listing, path, read_metadata(path, column))
    return captions


def spellings(text: str) -> Iterator[tuple[int, str]]:
    """From the exact to the loose. A caption may have lost a space at its end, or a full stop."""
    return enumerate([text, text.strip(), letters(text) or text])


def by_captions(captions: Captions, prompts: Sequence[Prompt] | None) -> Evidence:
    """Without `prompts`, the places are those in `captions.prompts`."""
    places: dict[tuple[int, str], set[int]] = defaultdict(set)
    for place, prompt in enumerate(prompts if prompts and captions.of_image else ()):
        for spelling in spellings(prompt.text):
            places[spelling].add(place)
    owners: Owners = {}
    count, strangers = 0, dict[str, None]()
    for file, own in captions.of_image.items():
        if prompts is None:
            owners[file] = frozenset(range(count, count := count + len(own)))
            continue
        known = [next((places[s] for s in spellings(x.text) if s in places), set()) for x in own]
        owners[file] = frozenset().union(*known)
        strangers |= {} if owners[file] else {own[0].text: None}
    doubts = [f"These captions are not among the prompts: {some(strangers, 3)}."] * bool(strangers)
    found = Evidence(captions.rule, "have no caption", owners, captions.doubts[:3] + doubts)
    return replace(found, is_stated=True, means_all=prompts is None)
