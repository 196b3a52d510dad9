"""Golden Noise (Zhou et al. 2024): a network, NPNet, that maps noise and a prompt to noise."""
