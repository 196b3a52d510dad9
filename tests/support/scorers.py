"""Random-weight checkpoints in the published files' layouts, narrow where they can be."""

import hashlib
import json
import string
from dataclasses import replace
from functools import partial

import open_clip
import torch
import transformers
from safetensors.torch import load_file, save_file
from torch import nn
from torchvision.models import Inception3

from oracle_repro.downloads.sources import SOURCES
from oracle_repro.metrics import aesthetics, detectors, image_reward
from oracle_repro.metrics.random_weights import clip_vocabulary

true_config = open_clip.get_model_config
NARROW = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2}
NARROW["num_attention_heads"] = 2
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.ascii_lowercase]
WORDS += ["##" + letter for letter in string.ascii_lowercase]


def narrow_config(name):
    config = true_config(name)
    config["vision_cfg"] |= {"layers": 2, "width": 16, "head_width": 8}
    config["text_cfg"] |= {"layers": 2, "width": 16, "heads": 2}
    return config


def head_state(width, prefix=""):
    sizes = {0: (1024, width), 2: (128, 1024), 4: (64, 128), 6: (16, 64), 7: (1, 16)}
    state = {}
    for index, (outputs, inputs) in sizes.items():
        state[f"{prefix}layers.{index}.weight"] = torch.randn(outputs, inputs) / inputs**0.5
        state[f"{prefix}layers.{index}.bias"] = torch.randn(outputs)
    return state


def image_reward_state(vision, text):
    """The names and shapes of `ImageReward.pt`, written out without the loader's help."""
    v, t = vision["hidden_size"], text["hidden_size"]
    layers = {"vision_proj": (256, v), "text_proj": (256, t), "visual_encoder.norm": (v,)}
    layers["visual_encoder.patch_embed.proj"] = (v, 3, 16, 16)
    layers["text_encoder.embeddings.LayerNorm"] = (t,)
    for i in range(vision["num_hidden_layers"]):
        inner = vision["intermediate_size"]
        block = {"norm1": (v,), "norm2": (v,), "attn.qkv": (3 * v, v), "attn.proj": (v, v)}
        block |= {"mlp.fc1": (inner, v), "mlp.fc2": (v, inner)}
        layers |= {f"visual_encoder.blocks.{i}.{name}": shape for name, shape in block.items()}
    for i in range(text["num_hidden_layers"]):
        inner = text["intermediate_size"]
        block = {"intermediate.dense": (inner, t), "output.dense": (t, inner)}
        block["output.LayerNorm"] = (t,)
        for kind, width in [("attention", t), ("crossattention", v)]:
            block |= {f"{kind}.self.key": (t, width), f"{kind}.self.value": (t, width)}
            block |= {f"{kind}.self.query": (t, t), f"{kind}.output.dense": (t, t)}
            block[f"{kind}.output.LayerNorm"] = (t,)
        layers |= {f"text_encoder.encoder.layer.{i}.{name}": shape for name, shape in block.items()}
    state = {
        "visual_encoder.cls_token": torch.randn(1, 1, v),
        "visual_encoder.pos_embed": torch.randn(1, 197, v),
        "text_encoder.embeddings.position_ids": torch.arange(512)[None],
        "text_encoder.embeddings.word_embeddings.weight": torch.randn(30524, t),
        "text_encoder.embeddings.position_embeddings.weight": torch.randn(512, t),
    }
    for name, shape in layers.items():
        weight = torch.randn(shape)
        spread = weight[0].numel() ** 0.5
        state[f"{name}.weight"] = 1 + 0.1 * weight if len(shape) == 1 else weight / spread
        state[f"{name}.bias"] = 0.1 * torch.randn(shape[0])
    return {f"blip.{key}": value for key, value in state.items()} | head_state(t, "mlp.")


def write_hps(path):
    network = open_clip.CLIP(**narrow_config("ViT-H-14")).half()
    torch.save({"state_dict": network.state_dict()}, path)


def write_clip_l(path):
    save_file(open_clip.CLIP(**narrow_config("ViT-L-14-quickgelu")).state_dict(), path)


def write_transformers_clip(path):
    config = transformers.CLIPConfig(
        text_config=NARROW | {"hidden_act": "gelu", "bos_token_id": 0, "eos_token_id": 2},
        vision_config=NARROW | {"hidden_act": "gelu", "patch_size": 14},
        logit_scale_init_value=4.6,
    )
    transformers.CLIPModel(config).save_pretrained(path.parent)


def write_clip_vocabulary(path):
    vocabulary, merges = clip_vocabulary()
    path.write_text(json.dumps(vocabulary))
    lines = ["#version: 0.2", *map(" ".join, merges)]
    path.with_name("merges.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")


def write_inception(path, **options):
    """Both files are in PyTorch's old format, from before batch norms counted their batches."""
    network = Inception3(init_weights=False, **options)
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight)  # so that features neither fade nor blow up
    state = {k: v for k, v in network.state_dict().items() if "num_batches" not in k}
    torch.save(state, path, _use_new_zipfile_serialization=False)


def write_mask2former(path):
    backbone = transformers.SwinConfig(
        embed_dim=8, depths=[1] * 4, num_heads=[1] * 4, out_indices=[1, 2, 3, 4]
    )
    sizes = dict.fromkeys(["feature_size", "mask_feature_size", "hidden_dim"], 32)
    sizes |= dict.fromkeys(["encoder_feedforward_dim", "dim_feedforward"], 32)
    config = transformers.Mask2FormerConfig(
        backbone_config=backbone, encoder_layers=1, decoder_layers=2, num_queries=4, **sizes
    )
    config.num_labels = 80
    network = transformers.Mask2FormerForUniversalSegmentation(config)
    # So that it finds something, whatever it is shown: the class that the hub calls "mouse".
    network.class_predictor.bias.data[64] = 10
    network.save_pretrained(path.parent)
    # The published file is from transformers 4, whose backbone had one norm less and kept indices.
    state = {
        k: v.clone()
        for k, v in load_file(path).items()
        if "encoder.layernorm" not in k and ".swin.layernorm" not in k
    }
    assert len(state) == len(load_file(path)) - 2
    table = next(key for key in state if key.endswith("relative_position_bias_table"))
    state[table.replace("bias_table", "index")] = torch.zeros(49, 49, dtype=torch.long)
    save_file(state, path, {"format": "pt"})


WRITERS = {
    "hps-v2.0": write_hps,
    "hps-v2.1": write_hps,
    "imagereward": lambda path: torch.save(image_reward_state(NARROW, NARROW), path),
    "bert-vocabulary": lambda path: path.write_text("\n".join(WORDS) + "\n"),
    "pickscore": write_transformers_clip,
    "clip-h": write_transformers_clip,
    "clip-vocabulary": write_clip_vocabulary,
    "clip-l": write_clip_l,
    "aesthetics": lambda path: torch.save(head_state(aesthetics.HEAD_INPUT), path),
    "inception-imagenet": write_inception,
    "inception-fid": partial(write_inception, num_classes=1008, aux_logits=False),
    "mask2former": write_mask2former,
}


def path_of(root, name):
    return root / name / next(iter(SOURCES[name].files))


def write_all(root):
    for seed, (name, write) in enumerate(WRITERS.items()):
        torch.manual_seed(seed)
        (root / name).mkdir()
        write(path_of(root, name))


def repin(patch, root, name):
    """Make the files under `root` count as a source's published ones."""
    paths = {file: root / name / file for file in SOURCES[name].files}
    files = {file: hashlib.sha256(path.read_bytes()).hexdigest() for file, path in paths.items()}
    patch.setenv("ORACLE_REPRO_FILES", str(root))
    patch.setitem(SOURCES, name, replace(SOURCES[name], files=files))


def use_narrow_scorers(patch, root):
    patch.setenv("ORACLE_REPRO_FILES", str(root))
    for name in WRITERS:
        patch.setitem(
            SOURCES, name, replace(SOURCES[name], files=dict.fromkeys(SOURCES[name].files, ""))
        )
    patch.setattr(open_clip, "get_model_config", narrow_config)
    patch.setattr(image_reward, "VISION", NARROW)
    patch.setattr(image_reward, "TEXT", NARROW)
    patch.setattr(detectors, "SHORTER_SIDE", 100)
    # These stand in for the published weights, but have learnt nothing.
    patch.setattr("oracle_repro.engine.check.trials.check_captions", lambda _: "no captions tried")
