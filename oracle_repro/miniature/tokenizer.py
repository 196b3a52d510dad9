"""Tokenizers in which each word of the world is one token, and any other text is spelled out."""

import string

from tokenizers import models, pre_tokenizers
from transformers import CLIPTokenizer, T5Tokenizer

from oracle_repro.miniature.language import WORDS

START, END, WORD_END = "<|startoftext|>", "<|endoftext|>", "</w>"


def build_tokenizer(pad_token: str) -> CLIPTokenizer:
    """The vocabulary keeps CLIP's order: "!" is id 0, and the end token is the largest id."""
    symbols = sorted(pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {s: i for i, s in enumerate(symbols + [s + WORD_END for s in symbols])}
    merges: list[tuple[str, str]] = []

    def split(word: str) -> list[str]:
        model = models.BPE(vocabulary, merges, end_of_word_suffix=WORD_END)
        return [token.value for token in model.tokenize(word)]

    for word in WORDS:
        # A new merge ranks below all earlier ones, so it cannot break up an earlier word.
        while len(pieces := split(word)) > 1:
            merges.append((pieces[0], pieces[1]))
            vocabulary.setdefault("".join(merges[-1]), len(vocabulary))
    vocabulary |= {START: len(vocabulary), END: len(vocabulary) + 1}
    return CLIPTokenizer(
        vocab=vocabulary,
        merges=merges,
        pad_token=pad_token,
        model_max_length=77,
        known_words=list(WORDS),  # saved with the tokenizer; `oracle_noise` warns about others
    )


def build_t5_tokenizer() -> T5Tokenizer:
    """With T5's special ids: padding is 0, the end 1 and the unknown piece 2."""
    pieces = [(piece, 0.0) for piece in ("<pad>", "</s>", "<unk>")]
    pieces += [("▁" + word, -1.0) for word in WORDS]
    pieces += [(letter, -5.0) for letter in "▁" + string.ascii_lowercase]
    return T5Tokenizer(vocab=pieces, extra_ids=0, model_max_length=512)
