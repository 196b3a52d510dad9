"""Methods that try several noises, and keep the one that looks best."""
