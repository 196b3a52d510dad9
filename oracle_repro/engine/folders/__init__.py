"""Scores users' own folders of images, and compares them."""
