"""Scores of images, one module a metric."""
