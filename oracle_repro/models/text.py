"""A prompt as a pipeline's text encoders see it."""

import re
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from oracle_repro.errors import PromptWarning, warn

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
    pipe: Any
    tokenizer: Any
    network: Any

    def expand(self, prompt: str) -> str:
        """Spell out textual inversions of several vectors, in pipelines that have them."""
        if hasattr(self.pipe, "maybe_convert_prompt"):
            return str(self.pipe.maybe_convert_prompt(prompt, self.tokenizer))
        return prompt

    def tokens(self, prompt: str) -> Tokens:
        return tokenise(self.tokenizer, self.expand(prompt), self.tokenizer.model_max_length)

    def labels(self, prompt: str) -> list[str]:
        """The text of each token between the start and the end token."""
        tokens, text = self.tokens(prompt), self.expand(prompt)
        return [text[start:stop] for start, stop in tokens.spans[1 : tokens.end]]

    def embed(self, ids: Tensor, end: int, own_pooling: bool = False) -> Tensor:
        """One vector for each row of ids: the state at `end`, projected if there is a projection.

        With `own_pooling`, an encoder that has one pools its own way, at the first end token.
        """
        output = self.network(ids)
        state: Tensor = output.last_hidden_state[:, end]
        if hasattr(self.network, "text_projection"):
            state = output.text_embeds if own_pooling else self.network.text_projection(state)
        return state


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
        parts = ((getattr(view, n.replace("text_encoder", "tokenizer")), n) for n in names)
        return cls([Encoder(view, tokenizer, getattr(view, n)) for tokenizer, n in parts], *further)

    @property
    def lead(self) -> Encoder:
        """The encoder by whose tokens a word is found."""
        return self.encoders[0]

    @property
    def positions(self) -> int:
        return int(self.lead.tokenizer.model_max_length)

    @property
    def width(self) -> int:
        return sum(encoder.network.config.hidden_size for encoder in self.encoders)

    def warn_if_misread(self, prompt: str) -> None:
        tokenizer, limit = self.lead.tokenizer, self.positions
        lengths = (e.tokenizer(e.expand(prompt), verbose=False).input_ids for e in self.encoders)
        if (count := max(map(len, lengths))) > limit:
            cut = f"The prompt has {count} tokens; CLIP cuts it at {limit}, and so do the weights."
            warn(cut, PromptWarning)
        if unknown := unknown_words(tokenizer, prompt):
            named = ", ".join(map(repr, unknown[:10])) + (" and more" if unknown[10:] else "")
            known = " ".join(tokenizer.init_kwargs["known_words"])
            message = f"This model never learned {named}; it knows only these words: {known}."
            warn(message, PromptWarning)
