"""The real CLIP tokenizer without the network, and a small T5 tokenizer."""

import gzip
import string
from functools import cache
from importlib.metadata import distribution

from tokenizers.pre_tokenizers import ByteLevel
from transformers import CLIPTokenizer, T5Tokenizer

END = "<|endoftext|>"


@cache
def clip_vocabulary():
    path = distribution("open_clip_torch").locate_file("open_clip/bpe_simple_vocab_16e6.txt.gz")
    lines = gzip.decompress(path.read_bytes()).decode().split("\n")
    merges = [tuple(line.split()) for line in lines[1:48_895]]
    symbols = sorted(ByteLevel.alphabet())
    tokens = [*symbols, *(s + "</w>" for s in symbols), *map("".join, merges)]
    return {token: i for i, token in enumerate([*tokens, "<|startoftext|>", END])}, merges


@cache
def clip_tokenizer(pad_token):
    vocabulary, merges = clip_vocabulary()
    return CLIPTokenizer(vocab=vocabulary, merges=merges, pad_token=pad_token, model_max_length=77)


@cache
def t5_tokenizer():
    """Cuts words differently from CLIP: "lasagna" is three pieces, and "a" is two."""
    words = ["▁cat", "▁red", "▁and", "▁eating", "▁la", "sag", "na", "▁dog", "▁the"]
    pieces = [(piece, 0.0) for piece in ("<pad>", "</s>", "<unk>")]
    pieces += [(piece, -1.0) for piece in words]
    pieces += [(piece, -5.0) for piece in "▁" + string.ascii_letters + string.punctuation]
    return T5Tokenizer(vocab=pieces, extra_ids=0, model_max_length=512)
