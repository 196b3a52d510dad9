"""InitNO (Guo et al. 2024): search for noise in which every subject has its own clear place."""
