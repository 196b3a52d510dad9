"""Holds our HPSv2 and ImageReward to the official packages, which run in their own environment."""
