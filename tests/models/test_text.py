"""Token weights on the real CLIP vocabulary, and its traps."""

from copy import deepcopy
from statistics import mean

import pytest
import torch
from transformers import AutoModel, AutoTokenizer

from oracle_repro import PromptWarning, Reading, oracle_noise
from oracle_repro.methods.calls import make_job
from oracle_repro.methods.oracle.token_weights import carry_over, impact, to_weights
from oracle_repro.methods.oracle.weighting import encoder_impact
from oracle_repro.models.text import tokenise
from tests.support import plain
from tests.support.measures import PROMPT, SMALL
from tests.support.pipelines import NAMES, build, text_of
from tests.support.tokenizers import END, clip_tokenizer


def weights_of(pipe, prompt, **keywords):
    return oracle_noise(pipe, prompt, seed=0, steps=0, **SMALL, **keywords).token_weights[0]


def test_the_vocabulary_is_clips():
    ids = clip_tokenizer(END)("a photo of a cat").input_ids
    assert ids == [49406, 320, 1125, 539, 320, 2368, 49407]
    assert (clip_tokenizer(END).pad_token_id, clip_tokenizer("!").pad_token_id) == (49407, 0)


@torch.no_grad()
def test_a_lesion_does_not_move_the_pooling(narrow):
    clip = text_of(narrow("sdxl")).lead
    cat, dog = clip.tokens("a red cat"), clip.tokens("a red dog")
    lesioned = torch.stack([cat.ids, dog.ids])
    lesioned[:, 2] = clip.tokenizer.pad_token_id

    pooled = clip.network(lesioned).pooler_output
    assert torch.allclose(pooled[0], pooled[1]), "the trap: CLIP-L's own pooling loses the animal"

    states = clip.network(torch.stack([cat.ids, lesioned[0]])).last_hidden_state[:, 4]
    expected = 1 - torch.cosine_similarity(states[0], states[1], dim=0)
    assert encoder_impact(clip, cat, "cpu", Reading())[2].item() == pytest.approx(
        expected.item(), abs=1e-6
    )


def test_a_typed_exclamation_mark_is_a_token_and_not_padding(narrow):
    first, second = (clip.tokens("wow!!! cat") for clip in text_of(narrow("sdxl")).encoders)
    assert (first.valid.sum(), second.valid.sum()) == (3, 5)
    assert second.ids[2] == second.ids[-1] == 0
    weights = weights_of(narrow("sdxl"), "wow!!! cat")
    assert weights.nonzero().flatten().tolist() == [1, 2, 3, 4, 5]


def test_one_token_gets_the_middle_weight(narrow):
    assert weights_of(narrow("sdxl"), "cat").tolist() == [0, 1.75] + [0] * 75


def test_t5_tokens_take_the_weight_of_their_word(narrow):
    pipe = narrow("sd3.5-medium")
    assert pipe.tokenizer_3.tokenize("cat eating lasagna") == [
        "▁cat",
        "▁eating",
        "▁la",
        "sag",
        "na",
    ]
    weights = weights_of(pipe, "cat eating lasagna")
    assert weights[77:].tolist() == weights[[1, 2, 3, 3, 3]].tolist() + [0] * 251
    assert len(set(weights[1:4].tolist())) == 3


@pytest.mark.parametrize("name", [NAMES[0], NAMES[2]])
def test_a_long_prompt_is_cut_as_the_pipeline_cuts_it(narrow, name):
    prompt = "the red cat and the dog " * 20
    with pytest.warns(PromptWarning, match="122 tokens; CLIP cuts it at 77") as caught:
        weights = weights_of(narrow(name), prompt)
    assert caught[0].filename == __file__
    assert weights[:77].nonzero().flatten().tolist() == list(range(1, 76))
    assert torch.equal(weights, weights_of(narrow(name), " ".join(prompt.split()[:75])))


@pytest.mark.parametrize(
    ("name", "reading"), [*((name, "paper") for name in NAMES), ("sdxl", "released")]
)
def test_an_empty_prompt_leaves_its_noise_alone(narrow, name, reading):
    noise = oracle_noise(narrow(name), ["", PROMPT, " \n"], steps=1, reading=reading, **SMALL)
    assert [torch.equal(a, b) for a, b in zip(noise.latents, noise.initial, strict=True)] == [
        True,
        False,
        True,
    ]


def test_a_textual_inversion_of_two_vectors_has_two_weights():
    pipe = build("sdxl")
    for suffix in ("", "_2"):
        encoder = getattr(pipe, "text_encoder" + suffix)
        tokenizer = clip_tokenizer.__wrapped__("!" if suffix else END)
        setattr(pipe, "tokenizer" + suffix, tokenizer)
        vectors = torch.randn(2, encoder.config.hidden_size)
        pipe.load_textual_inversion({"<toy>": vectors}, tokenizer=tokenizer, text_encoder=encoder)
    expected = plain.token_weights(pipe, "a <toy> <toy>_1")
    assert weights_of(pipe, "a <toy>").tolist() == pytest.approx(expected.tolist(), abs=1e-3)


def from_hub(loader, name):
    try:
        return loader.from_pretrained(name)
    except OSError as error:
        pytest.skip(f"cannot download {name}: {error}")


@pytest.mark.hub
@pytest.mark.parametrize(
    ("prompt", "content"),
    [
        ("a photo of a cat", {"cat"}),
        ("a painting of a horse beside a lighthouse", {"painting", "horse", "lighthouse"}),
        ("a bowl of soup on a wooden table", {"bowl", "soup", "wooden", "table"}),
    ],
)
@torch.no_grad()
def test_content_words_outweigh_a_and_of_in_a_pretrained_encoder(prompt, content):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer, model = from_hub(AutoTokenizer, name), from_hub(AutoModel, name)
    tokens = tokenise(tokenizer, prompt, len(tokenizer(prompt).input_ids))

    def embed(ids):
        return model(ids).last_hidden_state.mean(dim=1)  # this model's own pooling

    scores = impact(embed, tokens.ids, tokens.valid, tokenizer.pad_token_id)
    words = tokenizer.convert_ids_to_tokens(tokens.ids)
    weights = list(zip(words, to_weights(scores, tokens.valid).tolist(), strict=True))
    print(*(f"{word} {weight:.2f}" for word, weight in weights[1:-1]), sep=", ")
    of_content = [weight for word, weight in weights if word in content]
    of_fillers = [weight for word, weight in weights if word in ("a", "of")]
    # Not word by word: the opening "a" of the third prompt weighs as much as "wooden".
    assert min(of_content) > mean(of_fillers)
    assert mean(of_content) > max(of_fillers)


@pytest.mark.hub
def test_weights_carry_over_to_the_real_t5_vocabulary():
    t5, prompt = from_hub(AutoTokenizer, "google-t5/t5-small"), "A  café with a giraffe"
    source, target = tokenise(clip_tokenizer(END), prompt, 77), tokenise(t5, prompt, 256)
    positions = carry_over(torch.arange(77), source.spans, target.spans).tolist()
    spelled = {}
    for piece, position in zip(t5.convert_ids_to_tokens(target.ids), positions, strict=True):
        spelled[position] = spelled.get(position, "") + piece.strip("▁")
    assert [spelled[position] for position in range(1, 6)] == prompt.split()
    assert set(positions[target.end :]) == {0}


@pytest.mark.parametrize(
    ("token", "vectors"),
    [("<my-cat>", 1), ("<my-cat>", 3), ("S*", 1), ("3dcat", 1), ("zorbing", 1)],
)
def test_a_learned_token_is_a_subject_and_is_found_at_its_last_vector(token, vectors):
    pipe = build("sd1.5")
    pipe.tokenizer = deepcopy(pipe.tokenizer)
    pipe.load_textual_inversion({token: torch.randn(vectors, 8)})
    prompt = f"a photo of a {token} and a dog"
    assert make_job(pipe, prompt, **SMALL).subjects == [[4 + vectors, 7 + vectors]]
    last = token + (f"_{vectors - 1}" if vectors > 1 else "")
    noise = oracle_noise(pipe, prompt, balanced=True, subjects=[token, "dog"], steps=0, **SMALL)
    assert noise.subjects == [[last, "dog"]]
