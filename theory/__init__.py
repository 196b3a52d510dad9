"""The paper's theorems as small functions. `tests/theory` holds the package's own code to them.

Latents and gradients are (batch, D) rows, as in `oracle_repro.methods.sphere`.
"""

# Channels × height × width of each model's latent at its default image size.
DIMENSIONS = {"sdxl-turbo": 4 * 64 * 64, "sdxl": 4 * 128 * 128, "sd3.5-medium": 16 * 128 * 128}
