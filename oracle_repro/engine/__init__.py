"""Runs any experiment through a store. It knows no paper, and no method in particular."""
