"""A prompt as a pipeline's text encoders see it."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from oracle_repro.errors import PromptWarning, warn
from oracle_repro.models.savings import sharing_prefixes

MOST_TOKENS = 4096  # in one pass of T5, so that a long prompt's lesions fit in memory

Span = tuple[int, int]  # the characters of the prompt that a token covers


@dataclass(frozen=True)
class Tokens:
    """One prompt, cut and padded as the pipeline does it."""

    ids: Tensor
    valid: Tensor  # not a start, end or padding token
    spans: list[Span]
    end: int  # the position of the end token


def tokenise(tokenizer: Any, prompt: str, positions: int) -> Tokens:
    # Only the mask made while encoding tells a typed "!" from CLIP-G's padding, also "!".
    encoded = tokenizer(
        prompt,
        padding="max_length",
        max_length=positions,
        truncation=True,
        return_special_tokens_mask=True,
        return_offsets_mapping=True,
    )
    return Tokens(
        ids=torch.tensor(encoded.input_ids),
        valid=torch.tensor(encoded.special_tokens_mask) == 0,
        spans=encoded.offset_mapping,
        end=sum(encoded.attention_mask) - 1,
    )


@dataclass(frozen=True)
class Encoder:
    """A CLIP."""

    name: ClassVar[str] = "CLIP"
    first_word: ClassVar[int] = 1  # its position, which follows the start token's

    pipe: Any
    tokenizer: Any
    network: Any
    positions: int
    keyword: str = "prompt"  # of the pipeline, for the text that this one reads

    def expand(self, prompt: str) -> str:
        """Spell out textual inversions of several vectors, in pipelines that have them."""
        if hasattr(self.pipe, "maybe_convert_prompt"):
            return str(self.pipe.maybe_convert_prompt(prompt, self.tokenizer))
        return prompt

    def tokens(self, prompt: str) -> Tokens:
        return tokenise(self.tokenizer, self.expand(prompt), self.positions)

    def labels(self, prompt: str) -> dict[int, str]:
        """The text of each of the prompt's own tokens, by position."""
        tokens, text = self.tokens(prompt), self.expand(prompt)
        places = range(self.first_word, tokens.end)
        return {place: text[slice(*tokens.spans[place])].strip() for place in places}

    def sparing(self, ids: Tensor) -> AbstractContextManager[None]:
        """What can be spared in a pass over rows that each change one token of the first."""
        return sharing_prefixes(self.network, ids)

    def embed(self, ids: Tensor, end: int, own_pooling: bool = False) -> Tensor:
        """One vector for each row of ids: the state at `end`, projected if there is a projection.

        With `own_pooling`, an encoder that has one pools its own way, at the first end token.
        """
        output = self.network(ids)
        state: Tensor = output.last_hidden_state[:, end]
        if hasattr(self.network, "text_projection"):
            state = output.text_embeds if own_pooling else self.network.text_projection(state)
        return state


@dataclass(frozen=True)
class T5(Encoder):
    """It has no start token and no pooled embedding, and it reads in both directions."""

    name, first_word = "T5", 0

    clean: Callable[[str], list[str]] | None = None  # what the pipeline first does to a prompt

    def expand(self, prompt: str) -> str:
        return self.clean(prompt)[0] if self.clean else super().expand(prompt)

    def sparing(self, ids: Tensor) -> AbstractContextManager[None]:
        return nullcontext()

    def embed(self, ids: Tensor, end: int, own_pooling: bool = False) -> Tensor:
        """Our stand-in for a pooled embedding: the mean state of the prompt's own tokens."""
        parts = torch.split(ids[:, : end + 1], max(1, MOST_TOKENS // (end + 1)))
        states = (self.network(part).last_hidden_state[:, :end] for part in parts)
        wide = torch.promote_types(self.network.dtype, torch.float32)
        return torch.cat([x.mean(dim=1, dtype=wide) for x in states])


def unknown_words(tokenizer: Any, prompt: str) -> list[str]:
    """The words outside `known_words`, for a tokenizer whose configuration lists them."""
    known = tokenizer.init_kwargs.get("known_words")
    if known is None:
        return []
    words = re.findall(r"\w+|[^\w\s]+", prompt)  # like CLIP, this parts words from punctuation
    return list(dict.fromkeys(word for word in words if word.lower() not in known))


@dataclass(frozen=True)
class Text:
    """The text that the denoiser attends to: the encoders' states side by side at each position,
    and then any further positions, as those of SD3's T5."""

    encoders: list[Encoder]
    further_positions: int = 0
    further_tokenizer: Any = None  # None where those positions are empty

    @classmethod
    def of(cls, view: Any, names: tuple[str, ...], *further: Any) -> "Text":
        def clip(suffix: str) -> Encoder:
            tokenizer, network = (getattr(view, x + suffix) for x in ("tokenizer", "text_encoder"))
            return Encoder(view, tokenizer, network, tokenizer.model_max_length, "prompt" + suffix)

        return cls([clip(name.removeprefix("text_encoder")) for name in names], *further)

    @property
    def lead(self) -> Encoder:
        """The encoder by whose tokens a word is found."""
        return self.encoders[0]

    @property
    def positions(self) -> int:
        return self.lead.positions

    @property
    def width(self) -> int:
        return sum(encoder.network.config.hidden_size for encoder in self.encoders)

    def warn_if_misread(self, prompt: str) -> None:
        tokenizer, limit = self.lead.tokenizer, self.positions
        lengths = (e.tokenizer(e.expand(prompt), verbose=False).input_ids for e in self.encoders)
        if (count := max(map(len, lengths))) > limit:
            cut = f"The prompt has {count} tokens; {self.lead.name} cuts it at {limit}"
            warn(f"{cut}, and so do the weights.", PromptWarning)
        if unknown := unknown_words(tokenizer, prompt):
            named = ", ".join(map(repr, unknown[:10])) + (" and more" if unknown[10:] else "")
            known = " ".join(tokenizer.init_kwargs["known_words"])
            message = f"This model never learned {named}; it knows only these words: {known}."
            warn(message, PromptWarning)
