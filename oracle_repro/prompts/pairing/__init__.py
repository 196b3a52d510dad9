"""Pairs the images in a user's folder with their prompts. docs/scoring.md lists the rules."""
