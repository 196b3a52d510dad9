"""Checks the intervals and the verdicts on made-up scores, where the truth is known.

The rules are the ones that a table uses. The scores' spreads are assumed, and not measured.
"""
