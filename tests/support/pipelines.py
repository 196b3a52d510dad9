"""The named models with random weights: at their true size, or narrow with the true structure."""

import diffusers
import torch
from diffusers import (
    AutoencoderKL,
    EulerAncestralDiscreteScheduler,
    EulerDiscreteScheduler,
    FlowMatchEulerDiscreteScheduler,
    SD3Transformer2DModel,
    StableDiffusion3Pipeline,
    StableDiffusionPipeline,
    StableDiffusionXLPipeline,
    UNet2DConditionModel,
)
from transformers import (
    CLIPTextConfig,
    CLIPTextModel,
    CLIPTextModelWithProjection,
    T5Config,
    T5EncoderModel,
)

from oracle_repro.models.families import model_for
from oracle_repro.models.inputs import plan_sampling
from tests.support.tokenizers import END, clip_tokenizer, t5_tokenizer

NAMES = ("sdxl", "sdxl-turbo", "sd3.5-medium")  # the paper's
FURTHER = ("sd1.5", "sd2.1", "sd-turbo", "flux.1-dev", "flux.1-schnell", "pixart-sigma")
BETAS = {
    "beta_start": 0.00085,
    "beta_end": 0.012,
    "beta_schedule": "scaled_linear",
    "steps_offset": 1,
}


def clip_config(width, layers, heads, activation):
    return CLIPTextConfig(
        hidden_size=width,
        intermediate_size=4 * width,
        projection_dim=width,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        hidden_act=activation,
        bos_token_id=0,
        pad_token_id=1,
        eos_token_id=2,
    )


def text_parts(first_class, full):
    first, second = ((768, 12, 12), (1280, 32, 20)) if full else ((8, 2, 2), (16, 3, 2))
    return {
        "text_encoder": first_class(clip_config(*first, "quick_gelu")).eval(),
        "text_encoder_2": CLIPTextModelWithProjection(clip_config(*second, "gelu")).eval(),
        "tokenizer": clip_tokenizer(END),
        "tokenizer_2": clip_tokenizer("!"),
    }


def vae(full, **config):
    return AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * 4,
        up_block_types=["UpDecoderBlock2D"] * 4,
        block_out_channels=[128, 256, 512, 512] if full else [4, 4, 8, 8],
        norm_num_groups=32 if full else 2,
        layers_per_block=2,
        **{"sample_size": 1024} | config,
    )


def sdxl(turbo, full, **changes):
    config = {
        "down_block_types": ["DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D"],
        "up_block_types": ["CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"],
        "transformer_layers_per_block": [1, 2, 10],
        "use_linear_projection": True,
        "addition_embed_type": "text_time",
        "sample_size": 64 if turbo else 128,
        "block_out_channels": [320, 640, 1280] if full else [8, 16, 32],
        "attention_head_dim": [5, 10, 20] if full else [1, 2, 4],
        "norm_num_groups": 32 if full else 2,
        "cross_attention_dim": 2048 if full else 24,
        "addition_time_embed_dim": 256 if full else 4,
        "projection_class_embeddings_input_dim": 2816 if full else 40,
    }
    with torch.device("cpu"):
        scheduler = (EulerAncestralDiscreteScheduler if turbo else EulerDiscreteScheduler)(
            **BETAS,
            timestep_spacing="trailing" if turbo else "leading",
        )
    return StableDiffusionXLPipeline(
        unet=UNet2DConditionModel(**(config | changes)),
        vae=vae(full, scaling_factor=0.13025),
        scheduler=scheduler,
        add_watermarker=False,
        **text_parts(CLIPTextModel, full),
    )


def t5(full):
    width, inner, heads, head_size = (4096, 10240, 64, 64) if full else (32, 32, 2, 8)
    config = T5Config(
        d_model=width,
        d_ff=inner,
        num_heads=heads,
        d_kv=head_size,
        num_layers=2,
        feed_forward_proj="gated-gelu",
    )
    model = T5EncoderModel(config).eval()
    if full:  # 24 layers of their own would take 19 GB, so the last 23 share their random weights
        model.encoder.block.extend([model.encoder.block[1]] * 22)
        config.num_layers = model.encoder.config.num_layers = 24
    return model


def sd3(full, **changes):
    config = {
        "num_layers": 24,
        "dual_attention_layers": list(range(13)),
        "qk_norm": "rms_norm",
        "pos_embed_max_size": 384 if full else 64,
        "num_attention_heads": 24 if full else 2,
        "attention_head_dim": 64 if full else 8,
        "caption_projection_dim": 1536 if full else 16,
        "joint_attention_dim": 4096 if full else 32,
        "pooled_projection_dim": 2048 if full else 24,
    }
    with torch.device("cpu"):
        scheduler = FlowMatchEulerDiscreteScheduler(shift=3.0)
    return StableDiffusion3Pipeline(
        transformer=SD3Transformer2DModel(**(config | changes)),
        vae=vae(
            full,
            latent_channels=16,
            scaling_factor=1.5305,
            shift_factor=0.0609,
            use_quant_conv=False,
            use_post_quant_conv=False,
        ),
        scheduler=scheduler,
        text_encoder_3=t5(full),
        tokenizer_3=t5_tokenizer(),
        **text_parts(CLIPTextModelWithProjection, full),
    )


def sd(name, full, **changes):
    is_first = name == "sd1.5"
    text = ((768, 12, 12) if is_first else (1024, 23, 16)) if full else (8, 2, 2)
    config = {
        "sample_size": 96 if name == "sd2.1" else 64,
        "block_out_channels": [320, 640, 1280, 1280] if full else [8, 16, 32, 32],
        "attention_head_dim": (8 if full else 2)
        if is_first
        else [5, 10, 20, 20]
        if full
        else [1, 2, 4, 4],
        "norm_num_groups": 32 if full else 2,
        "cross_attention_dim": text[0],
        "use_linear_projection": not is_first,
        "upcast_attention": name == "sd2.1",
    }
    kind, options = {
        "sd1.5": (diffusers.PNDMScheduler, {"skip_prk_steps": True}),
        "sd2.1": (
            diffusers.DDIMScheduler,
            {"prediction_type": "v_prediction", "clip_sample": False},
        ),
        "sd-turbo": (EulerDiscreteScheduler, {"timestep_spacing": "trailing"}),
    }[name]
    with torch.device("cpu"):
        scheduler = kind(**BETAS, **options)
    return StableDiffusionPipeline(
        unet=UNet2DConditionModel(**(config | changes)),
        vae=vae(full, sample_size=512),
        text_encoder=CLIPTextModel(clip_config(*text, "quick_gelu" if is_first else "gelu")).eval(),
        tokenizer=clip_tokenizer(END if is_first else "!"),
        scheduler=scheduler,
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    )


def flux(name, full, **changes):
    narrow = {
        "num_attention_heads": 2,
        "attention_head_dim": 8,
        "axes_dims_rope": (2, 2, 4),
        "joint_attention_dim": 32,
        "pooled_projection_dim": 8,
    }
    config = {"guidance_embeds": (is_dev := name == "flux.1-dev")} | ({} if full else narrow)
    with torch.device("cpu"):
        scheduler = FlowMatchEulerDiscreteScheduler(
            shift=3.0 if is_dev else 1.0, use_dynamic_shifting=is_dev
        )
    quantisers = {"use_quant_conv": False, "use_post_quant_conv": False}
    return diffusers.FluxPipeline(
        transformer=diffusers.FluxTransformer2DModel(**(config | changes)),
        vae=vae(full, latent_channels=16, scaling_factor=0.3611, shift_factor=0.1159, **quantisers),
        scheduler=scheduler,
        text_encoder=CLIPTextModel(
            clip_config(*((768, 12, 12) if full else (8, 2, 2)), "quick_gelu")
        ).eval(),
        tokenizer=clip_tokenizer(END),
        text_encoder_2=t5(full),
        tokenizer_2=t5_tokenizer(),
    )


def pixart(name, full, **changes):
    config = {
        "num_attention_heads": 16 if full else 2,
        "attention_head_dim": 72 if full else 8,
        "cross_attention_dim": 1152 if full else 16,
        "caption_channels": 4096 if full else 32,
        "interpolation_scale": 2,
        "use_additional_conditions": False,
    }
    with torch.device("cpu"):
        scheduler = diffusers.DPMSolverMultistepScheduler()
    return diffusers.PixArtSigmaPipeline(
        transformer=diffusers.PixArtTransformer2DModel(**(config | changes)),
        vae=vae(full, scaling_factor=0.13025, sample_size=512, force_upcast=False),
        scheduler=scheduler,
        text_encoder=t5(full),
        tokenizer=t5_tokenizer(),
    )


def build(name, full=False, **changes):
    """`changes` replace entries of the denoiser's configuration."""
    torch.manual_seed(0)
    if name == "sd3.5-medium":
        pipe = sd3(full, **changes)
    elif name in FURTHER:
        pipe = {"sd": sd, "fl": flux, "pi": pixart}[name[:2]](name, full, **changes)
    else:
        pipe = sdxl(name == "sdxl-turbo", full, **changes)
    pipe.set_progress_bar_config(disable=True)
    return pipe


def denoiser(pipe):
    return getattr(pipe, "transformer", None) or pipe.unet


def text_of(pipe):
    model = model_for(pipe)
    return model.text(plan_sampling(model))


def weightless(name):
    with torch.device("meta"):
        return build(name, full=True)


def save_configuration(pipe, folder):
    """A diffusers folder without weights or vocabularies."""
    pipe.save_config(folder)
    for name, part in pipe.components.items():
        if hasattr(part, "save_config"):
            part.save_config(folder / name)
        elif hasattr(part, "config"):
            part.config.save_pretrained(folder / name)


def aura_flow():
    """A pipeline that has no family in the package."""
    torch.manual_seed(0)
    network = diffusers.AuraFlowTransformer2DModel(
        sample_size=8,
        num_mmdit_layers=1,
        num_single_dit_layers=1,
        attention_head_dim=8,
        num_attention_heads=2,
        caption_projection_dim=16,
        joint_attention_dim=32,
        pos_embed_max_size=256,
    )
    pipe = diffusers.AuraFlowPipeline(
        t5_tokenizer(), t5(False), vae(False), network, FlowMatchEulerDiscreteScheduler()
    )
    pipe.set_progress_bar_config(disable=True)
    return pipe
