"""The paper's equations on plain tensors. Nothing here knows about diffusers."""
