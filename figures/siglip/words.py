"""Whether Eq. 4 gives content words more weight than function words, as §4.1 says."""

from collections.abc import Iterable, Iterator
from itertools import accumulate

import numpy as np
import torch

from figures.siglip.agreement import ranked_first
from figures.text import share, show
from oracle_repro.engine.statistics import estimate
from oracle_repro.methods.oracle.token_weights import impact, to_weights
from oracle_repro.metrics.siglip import Siglip

HEADER = ["Over a prompt's tokens", "Value"]
WORD_START = "▁"
# Articles, pronouns, prepositions, conjunctions and auxiliary verbs. Any other word is content.
FUNCTION_WORDS = frozenset(
    """a an the this that these those some any each every all both either another other such no not
    i me my you your he him his she her it its itself we us our they them their there who whom whose
    which what about above across after against along among around as at before behind below beneath
    beside between by down during for from in inside into like near of off on onto out outside over
    through to toward towards under underneath up upon with within without and but or nor so if than
    then though because while when where am is are was were be been being has have had do does did
    can could may might must shall should will would""".split()
)

Weighed = list[tuple[str, float]]  # for each token of a prompt: its word, and its weight


def words_of(tokens: list[str]) -> list[str]:
    """For each token, the whole word of which it is a part."""
    words = "".join(tokens).split(WORD_START)
    return [words[n] for n in accumulate(int(token.startswith(WORD_START)) for token in tokens)]


@torch.no_grad()
def weigh(siglip: Siglip, text: str) -> Weighed:
    """Eq. 4 and 5, by the method's own functions."""
    ids, pad = siglip.token_ids([text])[0], siglip.tokenizer.pad_token_id
    valid = ids != pad
    weights = to_weights(impact(siglip.embed_ids, ids, valid, pad), valid)[valid].tolist()
    tokens = siglip.tokenizer.convert_ids_to_tokens(ids[valid].tolist())
    return list(zip(words_of(tokens), weights, strict=True))


def rows(prompts: Iterable[Weighed]) -> Iterator[list[str]]:
    """Each prompt that has both kinds of word counts once."""
    figures = []
    for weighed in prompts:
        weights = np.array([weight for _, weight in weighed])
        content = np.array([word not in FUNCTION_WORDS for word, _ in weighed])
        if content.any() and not content.all():
            means = weights[content].mean(), weights[~content].mean()
            order = ranked_first(weights, content), content[weights.argmax()], content.mean()
            figures.append([*means, *order])
    of_content, of_function, pairs, heaviest, by_chance = np.array(figures).T
    yield ["Prompts with both kinds of word", str(len(figures))]
    yield ["Mean weight of content words", f"{of_content.mean():.2f}"]
    yield ["Mean weight of function words", f"{of_function.mean():.2f}"]
    yield ["Their difference", show(estimate([(of_content - of_function)[:, None]]), 2)]
    yield ["Prompts where content words weigh more, %", share(of_content > of_function)]
    yield ["Pairs in which the content word weighs more, %", share(pairs)]
    yield ["Prompts whose heaviest token is content, %", share(heaviest == 1)]
    yield ["The same for a token taken at random, %", share(by_chance)]
