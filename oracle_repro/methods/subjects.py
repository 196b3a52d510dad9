"""Which tokens of a prompt are its subjects. For InitNO, whose authors leave this to the user,
and for the balanced objective."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import compress
from typing import Annotated, Any

from pydantic import Field

from oracle_repro.errors import InputError, check_integer
from oracle_repro.models.inputs import by_sample
from oracle_repro.models.text import Encoder, Text

# Words or token positions: one list for all prompts, or a list for each. None chooses by rule.
Subjects = Annotated[list[Any] | None, Field(strict=False)]

# These end a noun phrase, and are never its head.
BREAKS = frozenset(
    """a an the this that these those some any each every no its his her their my our your another
    one two three four five six seven eight nine ten and or but nor as than then so if not very of
    in on at by to for from with without into onto over under above below beneath underneath behind
    beside besides between near next inside outside around through across along against among atop
    toward towards up down off out about during like while when where which who whose it he she they
    i we you them him there is are was were be been being has have had does do can will made written
    seen drawn taken says sits stands holds wears looks rides eats lies""".split()
)
# Before "of", these say how or where a subject is shown, and are none themselves.
FRAMES = frozenset(
    """photo photograph picture image drawing painting portrait illustration rendering render sketch
    view shot closeup close-up left right top bottom front back middle center centre side pair
    couple group bunch style""".split()
)
# Nouns and colours that end as participles and adverbs do.
NOT_MODIFIERS = frozenset(
    """ring king wing thing string spring swing sling building ceiling painting drawing evening
    morning wedding pudding dumpling duckling viking earring clothing lightning railing icing red
    bed shed sled seed weed steed reed speed moped hundred
    fly butterfly dragonfly firefly jelly belly lily family holly""".split()
)
COLORS = frozenset("red orange yellow green blue purple pink brown black white grey gray".split())
VERB = re.compile(r"[a-z]+[^ius'’]s")  # not "bus", "glass" or "tennis"


def is_modifier(word: str) -> bool:
    """A participle or an adverb, by its ending."""
    return word.endswith(("ing", "ed", "ly")) and word not in NOT_MODIFIERS


def heads(prompt: str, learned: Collection[str] = ()) -> Iterator[int]:
    """Where the last word of each noun phrase ends. A rule for plain English, not a parser.

    A `learned` token, such as <my-cat>, is a noun however it is spelled.
    """
    own = [re.escape(token) for token in sorted(learned, key=len, reverse=True)]
    words = list(re.finditer("|".join([*own, r"\w+(?:[-'’]\w+)*", r"[^\w\s]"]), prompt))
    texts = ["noun" if word[0] in learned else word[0].lower() for word in words] + [".", "."]

    def is_content(text: str, following: str) -> bool:
        is_frame = text in FRAMES and following == "of"
        return text[0].isalpha() and not (text in BREAKS or is_frame or is_modifier(text))

    singular = False
    for index, word in enumerate(words):
        text, second, third = texts[index : index + 3]
        singular = text in ("a", "an") or (singular and is_content(text, second))
        if not is_content(text, second):
            continue
        # After "a dog", a last word in -s is no plural noun, but a verb.
        if singular and text not in COLORS and VERB.fullmatch(second) and not is_content(third, ""):
            texts[index + 1] = second = "is"
        # In "a red colored car" and "a black and white table", the colour only begins the phrase.
        joined = text in COLORS and (is_modifier(second) or (second == "and" and third in COLORS))
        if not (is_content(second, third) or joined):
            yield word.end()


def subject_positions(
    encoder: Encoder, prompt: str, chosen: Sequence[str | int] | None
) -> list[int]:
    """The last token of each subject: CLIP is causal, so only that one has read the word."""
    tokens, text = encoder.tokens(prompt), encoder.expand(prompt)
    spans = dict(compress(enumerate(tokens.spans), tokens.valid.tolist()))
    # The token that holds a word's last letter may go on, as one for "cat's" would.
    by_end = {end + 1: i for i, span in spans.items() for end in range(*span)}
    if chosen is None:
        added = encoder.tokenizer.added_tokens_decoder
        learned = {
            text[slice(*span)].strip() for i, span in spans.items() if int(tokens.ids[i]) in added
        }
        return [
            by_end[end] for end in heads(text, learned - {""}) if end in by_end
        ]  # or else it was cut off

    def locate(subject: str | int) -> list[int]:
        if not isinstance(subject, str):
            limits = encoder.first_word, tokens.end - 1
            return [check_integer("A subject's token position", subject, *limits)]
        word = re.escape(encoder.expand(subject).strip())
        matches = re.finditer(rf"(?<!\w){word}(?!\w)", text, re.IGNORECASE)
        if found := [by_end[m.end()] for m in matches if m[0] and m.end() in by_end]:
            return found
        raise InputError(
            f"The subject {subject!r} is not in what {encoder.name} reads of {prompt!r}."
        )

    return list(dict.fromkeys(position for subject in chosen for position in locate(subject)))


def find_subjects(
    text: Text, prompts: Sequence[str], chosen: Sequence[Any] | None
) -> list[list[int]]:
    """Each prompt's positions. `chosen` is one list for all prompts, or a list for each."""
    each: Any = [chosen] * len(prompts)
    is_nested = chosen and all(isinstance(subjects, list | tuple) for subjects in chosen)
    if chosen and is_nested and not (each := by_sample(chosen, prompts)):
        raise InputError(f"There are {len(chosen)} lists of subjects for {len(prompts)} prompts.")
    return [subject_positions(text.lead, *pair) for pair in zip(prompts, each, strict=True)]


def name_subjects(text: Text, prompt: str, positions: Sequence[int]) -> list[str]:
    labels = text.lead.labels(prompt) if positions else {}
    return [labels[position] for position in positions]
